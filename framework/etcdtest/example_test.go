package etcdtest_test

import (
	"testing"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
)

// An example that runs with a *testing.T has to be a test. The README shows this one.
func TestSurvivesLeaderLoss(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, framework.Config{Members: 3})
	leader, err := c.Leader(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if err := leader.Kill(); err != nil {
		t.Fatal(err)
	}
	if _, err := c.Client().Get(t.Context(), "key"); err != nil {
		t.Fatal(err)
	}
}
