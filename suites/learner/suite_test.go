package learner

import (
	"testing"

	"github.com/etcdconform/etcdconform/runner"
)

func TestLearner(t *testing.T) { runner.RunSuite(t, Suite) }
