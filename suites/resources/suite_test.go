package resources

import (
	"testing"

	_ "github.com/onsi/ginkgo/v2" // The Ginkgo CLI passes its flags only to packages whose tests import it.

	"github.com/etcdconform/etcdconform/runner"
)

func TestResources(t *testing.T) { runner.RunSuite(t, Suite) }
