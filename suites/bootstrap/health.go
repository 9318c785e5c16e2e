package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const (
	healthyBody   = `"health":"true"`
	unhealthyBody = `"health":"false"`
)

func registerHealthSpecs() {
	Describe("A member", func() {
		It("reports its health, versions and role when it has a quorum", ID("bootstrap.health.with-quorum"), Smoke, func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Members: 3})
			Expect(c.AwaitClusterVersion(ctx, env.BinaryUnderTest().Version.MajorMinor())).To(Succeed())
			for _, m := range c.Members() {
				awaitHTTPResponse(ctx, c, m, "/health", http.StatusOK, healthyBody)
				server := Must(m.Versions(ctx)).Server
				Expect(m.Version().String()).To(HavePrefix(server), "/version of %s differs from --version", m)
				Expect(server).To(HavePrefix(m.Version().MajorMinor()+"."), "/version of %s", m)
				Expect(binaries.ParseVersion(server)).To(HaveField("Patch", m.Version().Patch), "/version of %s differs from --version", m)
				Expect(Must(m.Status(ctx)).Version).To(Equal(server), "the status and /version of %s differ", m)

				metrics := Must(m.Metrics(ctx))
				Expect(listLabelValues(metrics, "etcd_server_version")).To(ConsistOf(server), "etcd_server_version of %s", m)
				Expect(listLabelValues(metrics, "etcd_server_id")).To(ConsistOf(fmt.Sprintf("%x", m.ID())), "etcd_server_id of %s", m)
				Expect(metrics.Sum("etcd_server_health_success")).To(BeNumerically(">=", 1), "etcd_server_health_success of %s", m)
			}
			for _, leader := range c.Members()[1:] {
				By("moving leadership to " + leader.String())
				Expect(c.Await(ctx, "the metrics to name the leader", func(ctx context.Context) error {
					failures := []error{c.MoveLeader(ctx, leader)}
					for _, m := range c.Members() {
						expected := map[string]float64{"etcd_server_has_leader": 1, "etcd_server_is_leader": 0}
						if m == leader {
							expected["etcd_server_is_leader"] = 1
						}
						failures = append(failures, checkMetrics(ctx, m, expected))
					}
					return errors.Join(failures...)
				})).To(Succeed())
			}
		})

		It("counts the writes that it applies in its metrics", ID("bootstrap.health.metrics-count"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			m := c.Member(0)
			Expect(WriteKeys(ctx, m.Client(), "key/", 7, 1)).To(Succeed())
			Must(m.Client().Delete(ctx, "key/000000"))
			awaitMetrics(ctx, c, m, map[string]float64{
				"etcd_mvcc_put_total": 7, "etcd_mvcc_delete_total": 1, "etcd_server_proposals_pending": 0, "etcd_server_proposals_failed_total": 0,
			})
			metrics := Must(m.Metrics(ctx))
			for _, family := range []string{
				"etcd_server_proposals_committed_total", "etcd_server_proposals_applied_total", "etcd_server_leader_changes_seen_total",
				"etcd_mvcc_db_total_size_in_bytes", "etcd_disk_wal_fsync_duration_seconds", "etcd_network_client_grpc_received_bytes_total",
				"grpc_server_handled_total",
			} {
				Expect(metrics.Sum(family)).To(BeNumerically(">", 0), "%s of %s", family, m)
			}
		})

		It("reports ill health without a quorum, and good health when it returns", ID("bootstrap.health.without-quorum"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Members: 2})
			m := killFollowerOfTwo(ctx, c)
			expectHTTPResponse(ctx, m, "/health", http.StatusServiceUnavailable, unhealthyBody)
			expectHTTPResponse(ctx, m, "/version", http.StatusOK, `"etcdserver":"`+m.Version().MajorMinor())
			awaitMetrics(ctx, c, m, map[string]float64{"etcd_server_has_leader": 0, "etcd_server_is_leader": 0, "etcd_server_health_failures": 1})

			Expect(c.StartAll(ctx)).To(Succeed())
			awaitHTTPResponse(ctx, c, m, "/health", http.StatusOK, healthyBody)
			awaitMetrics(ctx, c, m, map[string]float64{"etcd_server_has_leader": 1})
		})

		It("is live and ready with a quorum, and live but not ready without", ID("bootstrap.health.probes"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Members: 2})
			for _, m := range c.Members() {
				requireHTTPPath(ctx, m, "/livez", fixtures.HealthProbes)
				awaitHTTPResponse(ctx, c, m, "/readyz?verbose", http.StatusOK, "[+]data_corruption ok", "[+]serializable_read ok")
				expectHTTPResponse(ctx, m, "/livez?verbose", http.StatusOK, "[+]serializable_read ok")
			}
			requireHTTPPath(ctx, c.Member(0), "/readyz/linearizable_read", fixtures.HealthProbes)

			m := killFollowerOfTwo(ctx, c)
			expectHTTPResponse(ctx, m, "/livez", http.StatusOK, "ok")
			expectHTTPResponse(ctx, m, "/health?serializable=true", http.StatusOK, healthyBody)
			expectHTTPResponse(ctx, m, "/readyz/serializable_read", http.StatusOK, "ok")
			expectHTTPResponse(ctx, m, "/readyz?exclude=linearizable_read", http.StatusOK, "ok")
			expectHTTPResponse(ctx, m, "/readyz", http.StatusServiceUnavailable, "[-]linearizable_read failed", "[+]serializable_read ok")

			Expect(c.StartAll(ctx)).To(Succeed())
			awaitHTTPResponse(ctx, c, m, "/readyz", http.StatusOK, "ok")
		})

		It("is live but not ready until it is promoted from learner", ID("bootstrap.health.learner-not-ready"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			requireHTTPPath(ctx, c.Member(0), "/readyz/non_learner", fixtures.NonLearnerCheck)
			m := Must(c.AddLearner(ctx))
			expectHTTPResponse(ctx, m, "/livez", http.StatusOK, "ok")
			expectHTTPResponse(ctx, m, "/readyz", http.StatusServiceUnavailable, "[-]non_learner failed")
			Expect(c.Promote(ctx, m)).To(Succeed())
			awaitHTTPResponse(ctx, c, m, "/readyz", http.StatusOK, "ok")
		})

		It("is unhealthy under any alarm, unready only under corruption, and live throughout", ID("bootstrap.health.alarms"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			m := c.Member(0)
			requireHTTPPath(ctx, m, "/livez", fixtures.HealthProbes)
			changeAlarm := func(action pb.AlarmRequest_AlarmAction, alarm pb.AlarmType) {
				RetryIdempotentCall(ctx, c, func(ctx context.Context) (*pb.AlarmResponse, error) {
					return pb.NewMaintenanceClient(m.Conn()).Alarm(ctx, &pb.AlarmRequest{Action: action, MemberID: m.ID(), Alarm: alarm})
				})
			}
			for alarm, readyzStatus := range map[pb.AlarmType]int{pb.AlarmType_NOSPACE: http.StatusOK, pb.AlarmType_CORRUPT: http.StatusServiceUnavailable} {
				By("raising the alarm " + alarm.String())
				changeAlarm(pb.AlarmRequest_ACTIVATE, alarm)
				expectHTTPResponse(ctx, m, "/health", http.StatusServiceUnavailable, unhealthyBody, alarm.String())
				expectHTTPResponse(ctx, m, "/health?exclude="+alarm.String(), http.StatusOK, healthyBody)
				expectHTTPResponse(ctx, m, "/readyz", readyzStatus)
				expectHTTPResponse(ctx, m, "/livez", http.StatusOK)

				changeAlarm(pb.AlarmRequest_DEACTIVATE, alarm)
				expectHTTPResponse(ctx, m, "/health", http.StatusOK, healthyBody)
				expectHTTPResponse(ctx, m, "/readyz", http.StatusOK)
			}
		})

		It("serves health and metrics, but no data, on its metrics listener", ID("bootstrap.health.metrics-listener"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Shape: settings.Shape{MetricsListener: true}})
			baseURL := c.Member(0).MetricsURL()
			Expect(getHTTPBody(ctx, nil, baseURL+"/health")).To(ContainSubstring(healthyBody))
			Expect(getHTTPBody(ctx, nil, baseURL+"/metrics")).To(ContainSubstring("etcd_server_has_leader 1"))
			Expect(GetError(getHTTPBody(ctx, nil, baseURL+"/v3/kv/range"))).To(MatchError(ContainSubstring("404")), "the metrics listener should not know the JSON gateway")
			Expect(callGRPC(ctx, nil, baseURL)).NotTo(Succeed(), "the metrics listener answered a gRPC call")
		})

		It("keeps HTTP and gRPC apart when each has a listener", ID("bootstrap.health.http-listener"), func(ctx SpecContext) {
			requireHTTPListener()
			c := env.StartCluster(ctx, framework.Config{Shape: settings.Shape{HTTPListener: true}})
			m, config := c.Member(0), Must(c.ClientTLS())
			expectHTTPResponse(ctx, m, "/health", http.StatusOK, healthyBody)
			Expect(callGRPC(ctx, config, m.ClientURL())).To(Succeed())
			Expect(callGRPC(ctx, config, m.HTTPURL())).NotTo(Succeed(), "the HTTP listener answered a gRPC call")
			Expect(GetError(getHTTPBody(ctx, config, m.ClientURL()+"/health"))).NotTo(Succeed(), "the gRPC listener answered an HTTP request")
		})
	})
}

// killFollowerOfTwo kills the follower of a cluster of two, and returns the former leader once it has stepped down.
func killFollowerOfTwo(ctx context.Context, c *framework.Cluster) *framework.Member {
	GinkgoHelper()
	By("killing one of two members")
	Expect(Must(c.Followers(ctx))[0].Kill()).To(Succeed())
	remaining := c.Running()[0]
	awaitNoLeader(ctx, c, remaining)
	return remaining
}

// requireHTTPPath calls env.RequireFeature with whether m serves path.
func requireHTTPPath(ctx context.Context, m *framework.Member, path string, feature fixtures.Feature) {
	GinkgoHelper()
	env.RequireFeature(Must(m.Get(ctx, path)).Status != http.StatusNotFound, feature)
}

func requireHTTPListener() {
	env.RequireSettings(settings.Values{"listen-client-http-urls": "http://127.0.0.1:0"})
}

func checkHTTPResponse(ctx context.Context, m *framework.Member, path string, status int, substrings []string) error {
	response, err := m.Get(ctx, path)
	if err != nil {
		return err
	}
	if response.Status != status || slices.ContainsFunc(substrings, func(substring string) bool { return !strings.Contains(response.Body, substring) }) {
		return fmt.Errorf("%s of %s should give status %d with %q, but gave %d with %q", path, m, status, substrings, response.Status, response.Body)
	}
	return nil
}

func expectHTTPResponse(ctx context.Context, m *framework.Member, path string, status int, substrings ...string) {
	GinkgoHelper()
	Expect(checkHTTPResponse(ctx, m, path, status, substrings)).To(Succeed())
}

// awaitHTTPResponse polls, for responses that depend on a leader, because an election may be in progress.
func awaitHTTPResponse(ctx context.Context, c *framework.Cluster, m *framework.Member, path string, status int, substrings ...string) {
	GinkgoHelper()
	Expect(c.Await(ctx, path, func(ctx context.Context) error { return checkHTTPResponse(ctx, m, path, status, substrings) })).To(Succeed())
}
