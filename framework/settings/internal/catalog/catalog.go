// Package catalog classifies the settings of etcd 3.4 and later, and of OpenShift's fork. Only a binary can say which
// of them it has.
package catalog

import (
	"maps"
	"slices"
	"strings"
)

// Role decides whether a setting can be replayed on a test cluster.
type Role int

// The roles. A setting that the catalogue does not list has the zero Role.
const (
	Unlisted  Role = iota
	Behaviour      // replayed as it is
	Identity       // an address, path or name; test members have their own
	Excluded       // never replayed
	LosesData      // a Boolean that loses acknowledged writes when it is true
	Retired        // parsed and ignored since etcd 2
)

// Kind is the form of a setting's value.
type Kind int

// The kinds. Only Plain, Boolean and Duration values may be passed to a binary.
const (
	Plain Kind = iota
	Boolean
	Duration
	URLs
	Location // a path, host or name
	Secret
)

// Entry describes one setting.
type Entry struct {
	// Role says whether the setting is replayed, and Kind what its value contains.
	Role Role
	Kind Kind
	// Reason explains why a setting is not replayed, or how it loses data.
	Reason string
}

const (
	addressReason     = "test members use loopback addresses of their own"
	identityReason    = "test members form a new cluster under names of their own"
	directoryReason   = "test members use temporary directories"
	certificateReason = "test members use generated certificates"
	loggingReason     = "test members log JSON to standard error, where failures are read from"
	discoveryReason   = "test members are configured with a static member list; no discovery service is called"
	tracingReason     = "traces would be sent to an outside collector"
	proxyReason       = "test members are full members, never v2 proxies"
)

var groups = []struct {
	Entry
	names string
}{
	{Entry{Behaviour, Plain, ""}, `auth-token-ttl auto-compaction-mode auto-compaction-retention backend-batch-limit
		backend-bbolt-freelist-type bcrypt-cost bootstrap-defrag-threshold-megabytes cipher-suites
		client-cert-allowed-hostname compaction-batch-limit cors election-timeout enable-v2v3 feature-gates
		heartbeat-interval log-level log-package-levels logger max-concurrent-streams max-learners max-request-bytes
		max-snapshots max-txn-ops max-wals metrics peer-cert-allowed-cn peer-cert-allowed-hostname quota-backend-bytes
		snapshot-catchup-entries snapshot-count tls-max-version tls-min-version v2-deprecation`},
	{Entry{Behaviour, Boolean, ""}, `compact-hash-check-enabled debug enable-grpc-gateway enable-lease-checkpoint
		enable-lease-checkpoint-persist enable-pprof enable-v2 initial-corrupt-check initial-election-tick-advance
		next-cluster-version-compatible peer-skip-client-san-verification pre-vote socket-reuse-address
		socket-reuse-port stop-grpc-service-on-defrag strict-reconfig-check txn-mode-write-with-shared-buffer`},
	{Entry{Behaviour, Duration, ""}, `backend-batch-interval compact-hash-check-time compaction-sleep-interval
		corrupt-check-time downgrade-check-time grpc-keepalive-interval grpc-keepalive-min-time grpc-keepalive-timeout
		raft-read-timeout raft-write-timeout warning-apply-duration warning-unary-request-duration
		watch-progress-notify-interval`},

	{Entry{Identity, URLs, addressReason}, `advertise-client-urls initial-advertise-peer-urls listen-client-http-urls
		listen-client-urls listen-metrics-urls listen-peer-urls`},
	{Entry{Identity, Location, addressReason}, `host-whitelist`},
	{Entry{Identity, Location, identityReason}, `initial-cluster name`},
	{Entry{Identity, Plain, identityReason}, `initial-cluster-state`},
	{Entry{Identity, Secret, identityReason}, `initial-cluster-token`},
	{Entry{Identity, Location, directoryReason}, `data-dir wal-dir`},
	{Entry{Identity, Location, certificateReason}, `ca-file cert-file client-cert-file client-key-file key-file
		peer-ca-file peer-cert-file peer-client-cert-file peer-client-key-file peer-key-file peer-trusted-ca-file
		trusted-ca-file`},
	{Entry{Identity, Boolean, certificateReason}, `auto-tls client-cert-auth peer-auto-tls peer-client-cert-auth`},
	{Entry{Identity, Plain, certificateReason}, `self-signed-cert-validity`},
	{Entry{Identity, Location, loggingReason}, `log-output log-outputs log-rotation-config-json`},
	{Entry{Identity, Plain, loggingReason}, `log-format`},
	{Entry{Identity, Secret, discoveryReason}, `discovery discovery-config discovery-password discovery-proxy discovery-token
		discovery-user`},
	{Entry{Identity, Location, discoveryReason}, `discovery-cacert discovery-cert discovery-endpoints discovery-key discovery-srv
		discovery-srv-name`},
	{Entry{Identity, Plain, discoveryReason}, `discovery-fallback`},
	{Entry{Identity, Boolean, discoveryReason}, `discovery-insecure-skip-tls-verify discovery-insecure-transport`},
	{Entry{Identity, Duration, discoveryReason}, `discovery-dial-timeout discovery-keepalive-time discovery-keepalive-timeout
		discovery-request-timeout`},

	{Entry{Excluded, Secret, "its keys are files; test members issue simple tokens"}, `auth-token`},
	{Entry{Excluded, Location, "the file that it names is never read"}, `client-crl-file config-file peer-crl-file`},
	{Entry{Excluded, Boolean, loggingReason}, `enable-log-rotation`},
	{Entry{LosesData, Boolean, "at every start, the member removes all other members and discards the writes that it does not know to be committed"}, `force-new-cluster`},
	{Entry{Excluded, Plain, "it applies only with force-new-cluster"}, `force-new-cluster-bump-amount`},
	{Entry{LosesData, Boolean, "etcd acknowledges writes before they are on disk, so a power loss or a kernel crash loses them"}, `unsafe-no-fsync`},
	{Entry{Excluded, Boolean, "every test member would pin its database in memory"}, `memory-mlock`},
	{Entry{Excluded, Boolean, "it prints and exits instead of serving"}, `help version`},
	{Entry{Excluded, Boolean, tracingReason}, `enable-distributed-tracing`},
	{Entry{Excluded, Location, tracingReason}, `distributed-tracing-address distributed-tracing-instance-id
		distributed-tracing-service-name`},
	{Entry{Excluded, Plain, tracingReason}, `distributed-tracing-sampling-rate`},
	{Entry{Excluded, Plain, proxyReason}, `proxy proxy-dial-timeout proxy-failure-wait proxy-read-timeout proxy-refresh-interval
		proxy-write-timeout`},

	{Entry{Retired, Secret, ""}, `cluster-active-size cluster-remove-delay cluster-sync-interval config force
		max-result-buffer max-retry-attempts peer-election-timeout peer-heartbeat-interval retry-interval snapshot v vv`},
}

var entries = func() map[string]Entry {
	all := map[string]Entry{}
	for _, group := range groups {
		for name := range strings.FieldsSeq(group.names) {
			all[name] = group.Entry
		}
	}
	return all
}()

// TrimExperimentalPrefix returns a flag's name without the prefix "experimental-".
func TrimExperimentalPrefix(name string) string { return strings.TrimPrefix(name, "experimental-") }

// Lookup describes a flag, in its experimental or its final spelling. The value of an unlisted one may be a secret.
func Lookup(name string) Entry {
	if entry, listed := entries[TrimExperimentalPrefix(name)]; listed {
		return entry
	}
	return Entry{Role: Unlisted, Kind: Secret}
}

// ListNames lists every setting by its bare name, in order.
func ListNames() []string { return slices.Sorted(maps.Keys(entries)) }
