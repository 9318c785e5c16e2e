//go:build tidy

package peer

// scripts/bench compiles etcd's e2e tests from this module. These imports keep what they need in go.mod.
import (
	_ "go.etcd.io/etcd/tests/v3/e2e"
	_ "go.etcd.io/etcd/tests/v3/framework/integration"
)
