package durability

import (
	"testing"

	"github.com/etcdconform/etcdconform/runner"
)

func TestDurability(t *testing.T) { runner.RunSuite(t, Suite) }
