package resources

import (
	"context"
	"fmt"
	"net/http"
	"runtime"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerMemberMetricSpecs() {
	Describe("A member's metrics give", func() {
		It("its versions, feature gates and descriptor limit, and 0 for events that have not occurred", ID("resources.metrics.initial"), func(ctx SpecContext) {
			values := settings.Values{}
			if env.BinaryUnderTest().Version.Has(fixtures.FeatureGates) {
				values["feature-gates"] = "StopGRPCServiceOnDefrag=true,InitialCorruptCheck=false"
			}
			o := startObserver(ctx, newStableConfig(values))
			expected := expectations{
				"etcd_server_version server_version=" + Must(o.Versions(ctx)).Server: exactly(1),
				"etcd_server_go_version": exactly(1),
				leaderChanges:            exactly(1),
				"etcd_server_feature_enabled name=StopGRPCServiceOnDefrag": exactly(1),
				"etcd_server_feature_enabled name=InitialCorruptCheck":     exactly(0),
				// These can count a slow start, so only their existence is checked.
				"etcd_server_slow_read_indexes_total": atLeast(0), "etcd_server_read_indexes_failed_total": atLeast(0), "etcd_server_proposals_failed_total": atLeast(0),
			}
			// An alert on the increase of a metric misses the first event unless the metric starts at 0.
			for _, name := range []string{
				"etcd_debugging_lease_granted_total", "etcd_debugging_lease_renewed_total", "etcd_debugging_lease_revoked_total", "etcd_debugging_server_lease_expired_total",
				"etcd_debugging_mvcc_db_compaction_keys_total", "etcd_debugging_mvcc_db_compaction_last", "etcd_debugging_mvcc_events_total", pendingEventsGauge, slowWatcherGauge,
				watcherGauge, watchStreamGauge, keyGauge, "etcd_disk_backend_defrag_duration_seconds_count", defragmentationGauge, "etcd_mvcc_delete_total", "etcd_mvcc_put_total",
				heartbeatFailures, "etcd_server_is_learner", "etcd_server_learner_promote_successes", pendingProposalsGauge, snapshotApplyGauge,
				"etcd_snap_db_fsync_duration_seconds_count", "etcd_snap_db_save_total_duration_seconds_count",
			} {
				expected[name] = exactly(0)
			}
			// etcd counts its descriptors only on Linux, at its start and then every ten minutes.
			if runtime.GOOS == "linux" {
				limit := Must(o.readScrape(ctx)).sumSeries("process_max_fds")
				expected["os_fd_limit"], expected["os_fd_used"] = exactly(limit), interval{1, limit - 1}
			}
			o.expectValues(ctx, "the initial values", expected)
		})

		It("the result of each health check, and its alarms", ID("resources.metrics.health"), func(ctx SpecContext) {
			o := startObserver(ctx, newStableConfig(nil))
			requestAlarm := func(action pb.AlarmRequest_AlarmAction) {
				Must(pb.NewMaintenanceClient(o.Conn()).Alarm(ctx, &pb.AlarmRequest{Action: action, MemberID: o.ID(), Alarm: pb.AlarmType_CORRUPT}))
			}
			alarmGauge := fmt.Sprintf("etcd_debugging_server_alarms server_id=%x alarm_type=CORRUPT", o.ID())
			expectHealthCounted(ctx, o, true)
			requestAlarm(pb.AlarmRequest_ACTIVATE)
			o.expectValues(ctx, "an alarm", expectations{alarmGauge: exactly(1)})
			expectHealthCounted(ctx, o, false)
			requestAlarm(pb.AlarmRequest_DEACTIVATE)
			requestAlarm(pb.AlarmRequest_DEACTIVATE)
			o.expectValues(ctx, "a disarmed alarm", expectations{alarmGauge: exactly(0)})
			expectHealthCounted(ctx, o, true)

			By("raising an alarm twice, and disarming it")
			requestAlarm(pb.AlarmRequest_ACTIVATE)
			requestAlarm(pb.AlarmRequest_ACTIVATE)
			requestAlarm(pb.AlarmRequest_DEACTIVATE)
			// etcd updates the gauge before it responds.
			actual := Must(o.readScrape(ctx))
			err := checkSeries(nil, actual, expectations{alarmGauge: exactly(0)})
			if actual.sumSeries(alarmGauge) == 1 {
				err = NewViolation(codeAlarmGaugeStaysSet, err)
			}
			Expect(err).To(Succeed(), "after an alarm was raised twice and disarmed")
		})
	})
}

// expectHealthCounted requests each health endpoint once. If isHealthy is false, the member must have a CORRUPT alarm.
func expectHealthCounted(ctx context.Context, o observer, isHealthy bool) {
	GinkgoHelper()
	status, successCount := http.StatusServiceUnavailable, 0.0
	if isHealthy {
		status, successCount = http.StatusOK, 1
	}
	o.expectDeltas(ctx, "a request for /health", expectations{"etcd_server_health_success": exactly(successCount), "etcd_server_health_failures": exactly(1 - successCount)}, func() {
		Expect(o.Get(ctx, "/health")).To(HaveField("Status", status), "/health")
	})
	if !o.Version().Has(fixtures.HealthProbes) {
		return
	}
	const counter, gauge = "etcd_server_healthchecks_total", "etcd_server_healthcheck"
	const corruption, liveness, read = " type=readyz name=data_corruption", " type=livez name=serializable_read", " type=readyz name=linearizable_read"
	o.expectDeltas(ctx, "requests for /readyz and /livez", expectations{
		counter + corruption + " status=success": exactly(successCount), counter + corruption + " status=error": exactly(1 - successCount),
		counter + liveness + " status=success": exactly(1), counter + read + " status=success": exactly(1),
	}, func() {
		Expect(o.Get(ctx, "/readyz")).To(HaveField("Status", status), "/readyz")
		Expect(o.Get(ctx, "/livez")).To(HaveField("Status", http.StatusOK), "/livez")
	})
	o.expectValues(ctx, "the results of /readyz and /livez", expectations{gauge + corruption: exactly(successCount), gauge + liveness: exactly(1), gauge + read: exactly(1)})
}
