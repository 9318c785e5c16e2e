package settings

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const retentionPattern = "(?i)compaction.?retention"

// invalidSettings is a configuration that etcd must refuse, with a pattern for the cause that it must name.
type invalidSettings struct {
	values        settings.Values
	reasonPattern string
}

func registerInvalidValueSpecs() {
	Describe("A member refuses to start, and names the cause, on", NeedsMutualTLS, func() {
		It("a value that has the wrong type or overflows, from any source", ID("settings.invalid.malformed"), func(ctx SpecContext) {
			for _, src := range allSources {
				s := newServer(ctx, src, "log-level")
				for name, value := range map[string]string{
					"max-txn-ops": "-1", "snapshot-count": "18446744073709551616", "quota-backend-bytes": "8GiB",
					"grpc-keepalive-interval": "hourly", "pre-vote": "maybe", "initial-cluster-state": "old",
				} {
					pattern := strings.ReplaceAll(name, "-", ".") + "|clusterState"
					s.expectRefusals(ctx, invalidSettings{settings.Values{name: value}, "(?i)" + pattern})
				}
			}
			s := newServer(ctx, fromFlags)
			s.expectRefusals(ctx, invalidSettings{settings.Values{"max-concurrent-streams": "4294967296"}, "max-concurrent-streams"})
			s.configure(nil)
			s.Invocation = &framework.Invocation{Args: append(s.EffectiveSettings().Flags(), "--pre-vote", "false")}
			Expect(Must(s.StartRefused(ctx)).Code).To(BeNumerically(">", 0), "the exit code after an argument that is no flag")
			Expect(s.getLatestOutput()).To(ContainSubstring("is not a valid flag"))
		})

		It("a value outside its range, or an unknown name", ID("settings.invalid.out-of-range"), func(ctx SpecContext) {
			s := newServer(ctx, fromFlags, "log-level")
			tracing := settings.Values{"enable-distributed-tracing": "true", "distributed-tracing-address": s.leaseAddress()}
			cases := []invalidSettings{
				{settings.Values{"election-timeout": "0"}, "election-timeout must be >0"},
				{settings.Values{"compact-hash-check-time": "0s"}, "compact-hash-check-time must be >0"},
				{settings.Values{"compact-hash-check-time": "-1s"}, "compact-hash-check-time must be >0"},
				{settings.Values{modeSetting: "periodic", retentionSetting: "-1"}, retentionPattern},
				{settings.Values{modeSetting: "revision", retentionSetting: "-1"}, retentionPattern},
				{settings.Values{modeSetting: "periodic", retentionSetting: "1d"}, retentionPattern},
				{settings.Values{modeSetting: "periodic", retentionSetting: "2562048h"}, retentionPattern},
				{mergeValues(tracing, settings.Values{samplingSetting: "-1"}), "sampling rate"},
				{mergeValues(tracing, settings.Values{samplingSetting: "1000001"}), "sampling rate"},
				{settings.Values{"logger": "plain"}, "unknown logger"},
				{settings.Values{"log-format": "xml"}, "unknown log format"},
				{settings.Values{"tls-max-version": "TLS1.4"}, "unexpected TLS version"},
				{settings.Values{"auth-token": "opaque"}, "invalid auth options"},
				{settings.Values{"auth-token": "jwt,sign-method"}, "invalid auth options"},
				{settings.Values{"auth-token": "jwt,sign-method=XX256"}, "invalid auth options"},
				{settings.Values{"auth-token": "jwt,sign-method=none"}, "unsupported signing method"},
				{settings.Values{"auth-token": "jwt,sign-method=HS256"}, "missing key"},
				{settings.Values{"auth-token": "jwt,sign-method=HS256,priv-key=" + s.getPath("absent")}, "invalid auth options"},
				{settings.Values{"auth-token": "jwt,sign-method=HS256,ttl=soon,priv-key=" + s.ServerFiles.Key}, "invalid auth options"},
				{settings.Values{"auth-token": "jwt,sign-method=HS256,ttl=1m,ttl=2m,priv-key=" + s.ServerFiles.Key}, "invalid auth options"},
			}
			s.expectRefusals(ctx, cases...)
			for _, s.source = range flagsAndFile {
				s.expectRefusals(ctx,
					invalidSettings{settings.Values{"heartbeat-interval": "0"}, "heartbeat-interval must be >0"},
					invalidSettings{settings.Values{modeSetting: "hourly"}, "unknown auto-compaction-mode"},
				)
				if s.Version().Has(fixtures.FeatureGates) {
					s.expectRefusals(ctx, invalidSettings{settings.Values{"feature-gates": "NoSuchGate=true"}, "unrecognized feature gate"})
				}
			}
		})

		It("a URL that it cannot listen on or advertise", ID("settings.invalid.urls"), func(ctx SpecContext) {
			s := newServer(ctx, fromFlags, "log-level")
			address := s.leaseAddress()
			port := strings.TrimPrefix(address, loopbackIP)
			for _, flag := range []string{"listen-client-urls", "listen-client-http-urls", "listen-peer-urls", "listen-metrics-urls"} {
				// A resolver sends no query for a name with an empty label.
				s.expectRefusals(ctx, invalidSettings{settings.Values{flag: "https://empty..label" + port}, "expected IP in URL"})
			}
			withoutCertificate := omitSettings("cert-file", "key-file", "trusted-ca-file", "client-cert-auth")
			s.expectRefusals(ctx,
				invalidSettings{settings.Values{"listen-client-urls": "tcp://" + address}, "scheme must be"},
				invalidSettings{settings.Values{"listen-client-urls": "https://" + address + "/path"}, "must not contain a path"},
				invalidSettings{settings.Values{"advertise-client-urls": "https://" + loopbackIP}, "host:port"},
				invalidSettings{settings.Values{"advertise-client-urls": "https://" + port}, "empty host"},
				invalidSettings{settings.Values{"initial-advertise-peer-urls": "https://" + port}, "empty host"},
				invalidSettings{omitSettings("advertise-client-urls"), "advertise-client-urls is required"},
				invalidSettings{settings.Values{"listen-client-http-urls": s.EffectiveSettings()["listen-client-urls"]}, "cannot bind both"},
				invalidSettings{withoutCertificate, "must be provided for client url"},
				invalidSettings{omitSettings("peer-cert-file", "peer-key-file"), "cannot listen on TLS"},
				invalidSettings{mergeValues(withoutCertificate, settings.Values{
					"listen-client-urls": "http://" + s.leaseAddress(), "listen-client-http-urls": framework.Omit, "listen-metrics-urls": "https://" + address,
				}), "must be provided for metrics|cannot listen on TLS"},
			)
		})

		It("settings that contradict each other", ID("settings.invalid.contradictory"), func(ctx SpecContext) {
			s := newServer(ctx, fromFlags, "log-level", "experimental-enable-lease-checkpoint", "experimental-enable-lease-checkpoint-persist")
			endpoint, rotation := "http://"+s.leaseAddress(), settings.Values{"enable-log-rotation": "true", "log-outputs": s.getPath("log")}
			s.expectRefusals(ctx,
				invalidSettings{settings.Values{"feature-gates": "LeaseCheckpointPersist=true"}, "(?i)persist requires"},
				invalidSettings{settings.Values{"discovery-endpoints": endpoint, "discovery-token": "token"}, "multiple discovery or bootstrap flags"},
				invalidSettings{settings.Values{"discovery-endpoints": endpoint, "initial-cluster": framework.Omit}, "both --discovery-token and --discovery-endpoints"},
				invalidSettings{settings.Values{"discovery-token": "token"}, "both --discovery-token and --discovery-endpoints"},
				invalidSettings{settings.Values{"peer-cert-allowed-cn": "peer", "peer-cert-allowed-hostname": "localhost"}, "mutually exclusive"},
				invalidSettings{settings.Values{"peer-client-cert-file": s.PeerFiles.Cert}, "both be present or both absent"},
				invalidSettings{settings.Values{"log-outputs": "default,stdout"}, "multi logoutput"},
				invalidSettings{mergeValues(rotation, settings.Values{"log-outputs": "stderr"}), "requires a single file path"},
				invalidSettings{mergeValues(rotation, settings.Values{"log-outputs": s.getPath("a") + "," + s.getPath("b")}), "requires a single file path"},
				invalidSettings{mergeValues(rotation, settings.Values{"log-rotation-config-json": "{"}), "log rotation config"},
				invalidSettings{mergeValues(rotation, settings.Values{"log-rotation-config-json": `{"maxsize": "1"}`}), "log rotation config"},
			)
			if acceptsBothNames() {
				s.expectRefusals(ctx,
					invalidSettings{settings.Values{"compaction-batch-limit": "1", "experimental-compaction-batch-limit": "2"}, "cannot set --experimental-compaction-batch-limit"},
					invalidSettings{settings.Values{"feature-gates": "InitialCorruptCheck=true", "experimental-initial-corrupt-check": "false"}, "cannot specify both"},
				)
			}
		})

		It("an initial cluster that does not match the member", ID("settings.invalid.initial-cluster"), func(ctx SpecContext) {
			s := newServer(ctx, fromFlags, "log-level")
			entry, otherURL := s.Name+"="+s.PeerURL(), Must(s.cluster.Prepare()).PeerURL()
			s.expectRefusals(ctx,
				invalidSettings{settings.Values{"initial-cluster": entry + "," + s.Name + "=" + otherURL}, "has " + regexp.QuoteMeta(s.Name+"="+otherURL) + " but missing from"},
				invalidSettings{settings.Values{"initial-advertise-peer-urls": s.PeerURL() + "," + otherURL}, "has " + regexp.QuoteMeta(otherURL) + " but missing from"},
				invalidSettings{settings.Values{"initial-cluster": s.Name + "=" + loopbackIP}, "initial cluster"},
				invalidSettings{settings.Values{"initial-cluster-state": "existing", "initial-cluster": "other=" + otherURL}, "couldn't find local name"},
				invalidSettings{settings.Values{"initial-cluster-state": "existing", "initial-cluster": entry + ",other=" + s.PeerURL()}, "duplicate url"},
			)
		})

		It("a retention that is negative or overflows", ID("settings.invalid.retention"), func(ctx SpecContext) {
			s := newServer(ctx, fromFlags, "log-level")
			// Both modes parse a duration with the same code. In periodic mode, a negative one can also crash the start.
			s.expectRefusalOrDefect(ctx, negativeRetentionCode, invalidSettings{settings.Values{modeSetting: "revision", retentionSetting: "-1h"}, retentionPattern})
			s.expectRefusalOrDefect(ctx, overflowingRetentionCode, invalidSettings{settings.Values{modeSetting: "periodic", retentionSetting: "5124096"}, retentionPattern})
		})

		It("a negative batch limit or interval", ID("settings.invalid.negative-batching"), func(ctx SpecContext) {
			s := newServer(ctx, fromFlags, "log-level")
			s.expectRefusalOrDefect(ctx, negativeCompactionBatchCode, invalidSettings{settings.Values{"compaction-batch-limit": "-1"}, "(?i)compaction.?batch.?limit"})
			s.expectRefusalOrDefect(ctx, negativeBatchIntervalCode, invalidSettings{settings.Values{"backend-batch-interval": "-1s"}, "(?i)batch.?interval"})
		})
	})

	Describe("A member that refused its first start", func() {
		It("starts on the same directory once the setting is corrected", ID("settings.invalid.corrected"), ReleaseOnly, func(ctx SpecContext) {
			// etcd checks the first setting before it creates any file, and the second after it has created its WAL.
			for _, c := range []invalidSettings{
				{settings.Values{modeSetting: "hourly"}, "unknown auto-compaction-mode"},
				{settings.Values{"auth-token": "opaque"}, "invalid auth options"},
			} {
				s := newServer(ctx, fromFlags, "log-level")
				Expect(s.checkRefusal(ctx, c.values, c.reasonPattern)).To(Succeed())
				s.configure(nil)
				err := s.Start(ctx)
				if err != nil && s.Running() && len(s.readWALEntries()) == 0 {
					FailWithCode(emptyWALCode, "the refused start left a WAL without entries: %w", err)
				}
				Expect(err).To(Succeed())
			}
		})
	})
}

// expectRefusals checks each case on empty data, and reports all that fail. On a minor whose patch releases added
// settings, it leaves out a case with a setting that the subject lacks.
func (s *server) expectRefusals(ctx context.Context, cases ...invalidSettings) {
	GinkgoHelper()
	for _, c := range cases {
		err := s.checkRefusal(ctx, c.values, c.reasonPattern)
		if s.Version().Has(fixtures.BackportedSettings) || !strings.Contains(s.getLatestOutput(), "flag provided but not defined") {
			env.RecordFinding(err)
		}
		Expect(s.Wipe()).To(Succeed())
	}
}

// expectRefusalOrDefect is expectRefusals for a case that released versions accept. Only a member that serves has code.
func (s *server) expectRefusalOrDefect(ctx context.Context, code string, c invalidSettings) {
	GinkgoHelper()
	s.configure(c.values)
	Expect(s.Spawn(ctx)).To(Succeed())
	if s.AwaitReady(ctx) == nil {
		env.RecordFinding(NewViolation(code, fmt.Errorf("%s serves, and should have refused to start", s)))
		Expect(s.Wipe()).To(Succeed())
		return
	}
	s.expectRefusals(ctx, c)
}
