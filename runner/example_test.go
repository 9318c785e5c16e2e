package runner_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner"
	"github.com/etcdconform/etcdconform/runner/env"
	"github.com/etcdconform/etcdconform/runner/spec"
)

// This is the main function of a gate with one suite of its own. Add suites.ListBuiltin() to run the built-in suites too.
func ExampleRunMain() {
	runner.RunMain(runner.Suite{Name: "acme", RegisterSpecs: func() {
		It("has three members", spec.ID("acme.size.three"), func(ctx SpecContext) {
			Expect(env.StartCluster(ctx, framework.Config{Members: 3}).Members()).To(HaveLen(3))
		})
	}})
}
