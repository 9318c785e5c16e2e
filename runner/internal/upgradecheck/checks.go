package upgradecheck

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2"

	"github.com/etcdconform/etcdconform/fixtures/defects"
	"github.com/etcdconform/etcdconform/internal/transcript"
	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/labels"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/schedule"
	"github.com/etcdconform/etcdconform/runner/spec"
)

// check is one spec of a plan.
type check struct {
	id, guarantee string
	// result is set if the plan alone decides the spec. Otherwise run is called in the spec's process.
	result *outcome.Result
	run    func(context.Context, *fixture)
	// action says how to remove the failure in result. It may be empty.
	action string
	// route is set if the spec checks a route. It has no result and no steps yet.
	route *report.Route
	// isPrerequisite is set if other specs repeat this one's steps as their preparation.
	isPrerequisite bool
}

// newDecidedCheck returns a check that passes if err is nil.
func newDecidedCheck(id, guarantee string, err error) check {
	result := outcome.Result{State: outcome.Passed}
	if err != nil {
		result.Message, result.Findings = err.Error(), outcome.ListFindings(err)
		result.UpdateState()
	}
	c := check{id: id, guarantee: guarantee, result: &result}
	if actionable, ok := errors.AsType[*actionableError](err); ok {
		c.action = actionable.action
	}
	return c
}

func (p *Plan) listChecks() []check {
	checks := p.listConfigChecks()
	if p.HasUserData() {
		return slices.Concat(checks, p.listDataChecks(), p.listRouteChecks())
	}
	return slices.Concat(checks, p.listRouteChecks(), p.listHistoryChecks())
}

func (p *Plan) listConfigChecks() (checks []check) {
	for i, stage := range p.Stages {
		if stage.ConfigFile == "" {
			continue
		}
		id := "config.via-" + stage.Binary.Version.MajorMinor()
		switch i {
		case 0:
			id = "config.from"
		case len(p.Stages) - 1:
			id = "config.to"
		}
		var err error
		if len(stage.ConfigProblems) > 0 {
			err = newActionableError(fmt.Sprintf("Correct the settings of %s that etcd %s refuses or ignores, or that lose data. If the two versions need different settings, use --to-config.",
				stage.ConfigFile, stage.Binary.Version), "%s", strings.Join(stage.ConfigProblems, "\n"))
		}
		checks = append(checks, newDecidedCheck(id, fmt.Sprintf("etcd %s starts with %s as it is written and ignores none of its settings, and none of them loses data",
			stage.Binary.Version, stage.ConfigFile), err))
	}
	return checks
}

// ListSpecs lists the specs of the plan, for a gate.
func (p *Plan) ListSpecs() (specs []catalog.Spec) {
	// Copying, starting and reading a member each take time in proportion to its size.
	const minimumBytesPerSecond = 2 << 20
	timeout := 5*time.Minute + time.Duration(p.MemberBytes*int64(p.countMembers())/minimumBytesPerSecond)*time.Second
	for i, c := range p.listChecks() {
		suite, _, _ := strings.Cut(c.id, ".")
		// A spec can wait for the result of a prerequisite, so those must start first and in order. The scheduler
		// starts the longest spec that fits the CPU load.
		cost := schedule.Cost{Seconds: 20, CPUSeconds: 1.5}
		if c.isPrerequisite || c.result != nil {
			cost = schedule.Cost{Seconds: float64(1000 - i)}
		}
		specs = append(specs, catalog.Spec{
			ID: c.id, Suite: suite, Guarantee: c.guarantee, Cost: cost, KnownDefects: defects.ListShared(),
			Labels: labels.Set(slices.Concat(spec.ID(c.id), spec.WithTimeout(timeout*time.Duration(len(p.Stages)-1)))),
		})
	}
	return specs
}

// RegisterSpecs declares the specs that start clusters. It is for the process of a spec.
func (p *Plan) RegisterSpecs() {
	for _, c := range p.listChecks() {
		if c.run == nil {
			continue
		}
		ginkgo.It(c.guarantee, spec.ID(c.id), func(ctx ginkgo.SpecContext) {
			if p.HasUserData() {
				transcript.Stop()
			}
			c.run(ctx, newFixture(p, c.id))
		})
	}
}
