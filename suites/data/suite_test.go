package data

import (
	"testing"

	"github.com/etcdconform/etcdconform/runner"
)

func TestData(t *testing.T) { runner.RunSuite(t, Suite) }
