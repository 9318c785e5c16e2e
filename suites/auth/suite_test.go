package auth

import (
	"testing"

	"github.com/etcdconform/etcdconform/runner"
)

func TestAuth(t *testing.T) { runner.RunSuite(t, Suite) }
