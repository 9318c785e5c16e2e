package upgradecheck

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/internal/datacopy"
	"github.com/etcdconform/etcdconform/runner/internal/session"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/runner/spec/clusterhistory"
)

// createCluster prepares a cluster on the first stage. Unlike env.NewCluster, it gives each release the settings of its
// own stage, under config.Settings. Both ports always have mutual TLS: the harness's certificate makes it root if auth
// is on, and no other user of the machine can read the data.
func (f *fixture) createCluster(ctx context.Context, config framework.Config) {
	s, overrides := session.Current(), config.Settings
	config = WithMinimumLimits(config)
	applyLimits := config.Tailor
	// The framework derives its certificates and timeouts from config.Settings, so that holds those of all stages.
	for _, stage := range f.plan.Stages {
		config.Settings, _ = stage.Settings.MergeOverrides(config.Settings)
	}
	// A large database loads slowly. The members do not get this value, but the framework's waits grow with it.
	const loadedBytesPerMillisecond = 200 << 10
	config.Settings["election-timeout"] = fmt.Sprint(config.ElectionTimeout().Milliseconds() + f.plan.MemberBytes/loadedBytesPerMillisecond)
	combined := config.Settings
	config.Tailor = func(binary binaries.Binary, values settings.Values) settings.Values {
		stage := f.plan.Stages[slices.IndexFunc(f.plan.Stages, func(s Stage) bool { return s.Binary.SHA256 == binary.SHA256 })]
		own, _ := stage.Settings.MergeOverrides(overrides)
		values, _ = values.ExcludeSettings(combined).MergeOverrides(own)
		values = f.plan.adjustSettings(stage, applyLimits(binary, values))
		_, overridden := stage.Settings.MergeOverrides(values)
		s.AddOverrides(overridden...)
		return values
	}
	config.Binary, config.Shape = f.plan.from(), f.plan.Shape
	config.Shape.Client, config.Shape.Peer = settings.MutualTLS, settings.MutualTLS
	config.Observe, config.Runtime = s.AddEvent, s.Job.Runtime()
	if f.plan.HasUserData() {
		config.Runtime = framework.NewPrivateRuntime(config.Runtime)
	}
	f.Cluster = Must(framework.New(ctx, config))
	s.AddCluster(f.Cluster)
}

// adjustSettings overrides what would change the data during the check, or reject its traffic.
func (p *Plan) adjustSettings(stage Stage, values settings.Values) settings.Values {
	const retention, trafficBytes = "auto-compaction-retention", 32 << 20
	if values[retention] != "" {
		values[retention] = "0"
	}
	if size, quota := p.findLargestDatabase(), stage.quota(); size > 0 && quota > 0 && size+trafficBytes > quota {
		values["quota-backend-bytes"] = strconv.FormatInt(2*size+trafficBytes, 10)
	}
	return values
}

// startCluster starts a cluster on the plan's data, and records the baseline.
func (f *fixture) startCluster(ctx context.Context) {
	switch config := (framework.Config{Members: f.plan.countMembers()}); {
	case f.plan.Members != nil:
		f.runStep("copy the data directories", func() { f.copyDirectories(ctx, config) })
		f.runStep("start on etcd "+f.plan.from().Version.String(), func() { f.startCopies(ctx) })
	case f.plan.Snapshot != nil:
		f.runStep("restore the snapshot on etcd "+f.plan.from().Version.String(), func() { f.restoreUserSnapshot(ctx, config) })
	default:
		f.startGeneratedCluster(ctx, withFastPasswords(config))
		if f.plan.from().Version.Has(fixtures.RollingUpgradeWithAuth) {
			clusterhistory.EnableAuth(ctx, f.Cluster)
		}
	}
	f.runStep("read the data", func() {
		Expect(f.AwaitStorageVersion(ctx, f.plan.from().Version.MajorMinor())).To(Succeed())
		f.recordBaseline(ctx)
	})
}

func withFastPasswords(config framework.Config) framework.Config {
	config.Settings, _ = config.Settings.MergeOverrides(settings.Values{"bcrypt-cost": "4", "auth-token": "simple"})
	return config
}

// startGeneratedCluster starts a cluster with keys, a lease, a deletion and a compaction.
func (f *fixture) startGeneratedCluster(ctx context.Context, config framework.Config) {
	f.runStep("generate data on etcd "+f.plan.from().Version.String(), func() {
		f.createCluster(ctx, config)
		Expect(f.StartAll(ctx)).To(Succeed())
		client := f.Member(0).Client()
		Expect(f.Await(ctx, "the data to be written", func(ctx context.Context) error {
			if err := WriteKeys(ctx, client, "generated/", 50, 16); err != nil {
				return err
			}
			lease, err := client.Grant(ctx, datacopy.LeaseExtension)
			if err != nil {
				return err
			}
			response, err := client.Txn(ctx).Then(clientv3.OpPut("generated/leased", "\x00\xff", clientv3.WithLease(lease.ID)), clientv3.OpDelete("generated/000001")).Commit()
			if err != nil {
				return err
			}
			return GetError(client.Compact(ctx, response.Header.Revision-1, clientv3.WithCompactPhysical()))
		})).To(Succeed())
		Expect(f.AwaitStorageVersion(ctx, f.plan.from().Version.MajorMinor())).To(Succeed())
	})
}
