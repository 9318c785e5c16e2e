//go:build unix

package runner_test

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/fixtures/defects"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner"
	"github.com/etcdconform/etcdconform/runner/env"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/spec"
)

const pidFile = "pid"

var (
	errLostWrite    = errors.New("lost a write")
	errInconclusive = fmt.Errorf("%w: the fault\nhad no effect", framework.ErrCannotJudge)
	errListed       = spec.NewViolation("listed", errors.New("stale read"))
)

var stateCases = map[string]struct {
	body     func()
	expected outcome.State
}{
	"pass":         {func() {}, outcome.Passed},
	"assertion":    {func() { Expect(1).To(Equal(2)) }, outcome.Failed},
	"direct-fail":  {func() { Fail("cannot be judged: says the server") }, outcome.Failed},
	"in-helper":    {func() { spec.Must(0, errLostWrite) }, outcome.Failed},
	"panic":        {func() { panic("bug") }, outcome.Error},
	"skip":         {func() { env.Skip(env.SkipPlatform, "no IPv6") }, outcome.Skipped},
	"inconclusive": {func() { Expect(0, errInconclusive).To(BeZero()) }, outcome.Error},
	"in-matcher":   {func() { Expect(errInconclusive).To(spec.FailWith(errLostWrite)) }, outcome.Error},
	"in-eventually": {func() {
		Eventually(func(g Gomega) { g.Expect(errInconclusive).To(Succeed()) }, "50ms").Should(Succeed())
	}, outcome.Error},
	"inconclusive-poll-then-failure": {func() {
		_ = InterceptGomegaFailure(func() { Expect(errInconclusive).To(Succeed()) })
		Expect(errLostWrite).To(Succeed())
	}, outcome.Failed},
	"inconclusive-then-failure": {func() {
		DeferCleanup(func() error { return errLostWrite })
		env.AbortAsInconclusive("no fault")
	}, outcome.Failed},
	"skip-then-failure": {func() {
		DeferCleanup(func() { Expect(errLostWrite).To(Succeed()) })
		Skip("not here")
	}, outcome.Failed},
	"known":             {func() { Expect(errListed).To(Succeed()) }, outcome.Known},
	"known-twice":       {func() { env.RecordFinding(errListed); spec.FailWithCode("listed", "again") }, outcome.Known},
	"known-and-failure": {func() { Expect(errors.Join(errListed, errLostWrite)).To(Succeed()) }, outcome.Failed},
	"fixed-defect":      {func() { spec.FailWithCode("fixed", "regression") }, outcome.Failed},
}

func writeProcessID() {
	Expect(os.WriteFile(pidFile, []byte(strconv.Itoa(os.Getpid())), 0o600)).To(Succeed())
}

var fixtureSuite = runner.Suite{
	Name:         "fixture",
	KnownDefects: []defects.Known{{ID: "1", Code: "listed"}, {ID: "2", Code: "fixed", FixedIn: []string{"3.6.0"}}},
	RegisterSpecs: func() {
		for name, test := range stateCases {
			It("The case "+name, spec.ID("fixture.state."+name), test.body)
		}
		It("fails when its context ends", spec.ID("fixture.interrupted.assertion"), func(ctx SpecContext) {
			writeProcessID()
			<-ctx.Done()
			Expect(ctx.Err()).To(Succeed())
		})
		It("fails in its cleanup", spec.ID("fixture.interrupted.cleanup"), func(ctx SpecContext) {
			DeferCleanup(ctx.Err)
			writeProcessID()
			<-ctx.Done()
		})
		It("loses a member during its cleanup", spec.ID("fixture.interrupted.member-exit"), func(ctx SpecContext) {
			c := env.NewCluster(ctx, framework.Config{Settings: map[string]string{"no-such-flag": "1"}})
			writeProcessID()
			<-ctx.Done()
			Expect(c.Member(0).Launch(ctx)).To(Succeed())
		})
		It("fails after it is resumed", spec.ID("fixture.suspended"), func() {
			writeProcessID()
			Eventually(pidFile).ShouldNot(BeAnExistingFile())
			Fail("an expired token was accepted")
		})
	},
}
