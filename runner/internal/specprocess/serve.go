package specprocess

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/onsi/ginkgo/v2"

	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/session"
	"github.com/etcdconform/etcdconform/runner/internal/upgradecheck"
)

// Serve returns immediately unless a Launcher started this process. In that case it runs the requested spec and exits.
func Serve(suites []catalog.Suite) {
	exchangeDirectory := os.Getenv(exchangeVariable)
	if exchangeDirectory == "" {
		return
	}
	if err := serveRequest(exchangeDirectory, suites); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serveRequest(exchangeDirectory string, suites []catalog.Suite) error {
	_ = os.Unsetenv(exchangeVariable) // The spec's own children are not spec processes.
	// Dozens of these processes share the cores, and idle threads that spin for work would take time from etcd.
	runtime.GOMAXPROCS(1)
	var r request
	if err := readJSON(filepath.Join(exchangeDirectory, requestFile), &r); err != nil {
		return err
	}
	if directory := r.Job.UpgradeDirectory; directory != "" {
		plan, err := upgradecheck.ReadPlan(directory)
		if err != nil {
			return err
		}
		suites = []catalog.Suite{{Name: r.Suite, RegisterSpecs: plan.RegisterSpecs}}
	}
	for _, suite := range suites {
		if suite.Name == r.Suite {
			ginkgo.Describe("", suite.RegisterSpecs)
		}
	}
	// The handler stays installed until the exit, so that a signal cannot end the process during its cleanup.
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	return writeJSON(filepath.Join(exchangeDirectory, resultFile), session.Start(ctx, r.Job, r.Labels).RunSpec(r.ID))
}
