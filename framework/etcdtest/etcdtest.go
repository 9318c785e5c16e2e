// Package etcdtest gives a Go test an etcd cluster of its own.
package etcdtest

import (
	"cmp"
	"context"
	"os"
	"sync"
	"testing"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
)

// Start starts a cluster that closes with the test. A member that exits unexpectedly fails the test. A failed test prints
// the timeline of the cluster's events and each member's last errors, and saves the logs in t.ArtifactDir.
//
// Without config.Binary, members run the source in ETCDCONFORM_ETCD, or else the newest pinned release.
func Start(t testing.TB, config framework.Config) *framework.Cluster {
	t.Helper()
	if config.Binary.IsZero() {
		pins := fixtures.ListPins()
		config.Binary = Binary(t, cmp.Or(os.Getenv("ETCDCONFORM_ETCD"), pins[len(pins)-1].Newest), config.Env...)
	}
	events := &timeline{next: config.Observe}
	config.Observe = events.recordEvent
	c, err := framework.New(t.Context(), config)
	if err != nil {
		t.Fatalf("etcdtest: %v", err)
	}
	var startErr error
	t.Cleanup(func() {
		t.Helper()
		summary := events.String() + formatLastErrors(c) // Close would add its own kills.
		if err := c.Close(); err != nil && startErr == nil {
			t.Errorf("etcdtest: %v", err)
		}
		if t.Failed() {
			t.Logf("etcdtest: timeline of the cluster:\n%s%s", summary, saveLogs(t, c))
		}
	})
	if startErr = c.StartAll(t.Context()); startErr != nil {
		t.Fatalf("etcdtest: %v", startErr)
	}
	return c
}

type binaryKey struct {
	source      string
	environment binaries.Environment
}

var binaryCache = struct {
	sync.Mutex
	byKey map[binaryKey]binaries.Binary
}{byKey: map[binaryKey]binaries.Binary{}}

// Binary resolves a source such as "3.6" or a path, once for all the tests of a package. The version probe and every
// process of the binary get variables, each as NAME=value.
func Binary(t testing.TB, source string, variables ...string) binaries.Binary {
	t.Helper()
	binaryCache.Lock()
	defer binaryCache.Unlock()
	key := binaryKey{source, binaries.NewEnvironment(variables...)}
	if binary, ok := binaryCache.byKey[key]; ok {
		return binary
	}
	resolver := binaries.FromEnvironment()
	resolver.Env = variables
	binary, err := resolver.Resolve(context.Background(), source)
	if err != nil {
		t.Fatalf("etcdtest: %v", err)
	}
	binaryCache.byKey[key] = binary
	return binary
}
