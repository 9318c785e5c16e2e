package framework

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// Status makes one Status call to the member.
func (m *Member) Status(ctx context.Context) (*pb.StatusResponse, error) {
	status, err := pb.NewMaintenanceClient(m.conn).Status(ctx, &pb.StatusRequest{})
	if err != nil {
		return nil, fmt.Errorf("status of %s: %w", m, err)
	}
	return status, nil
}

// Versions is the response of /version.
type Versions struct {
	// Server is the version of the member's binary.
	Server string `json:"etcdserver"`
	// Cluster is the cluster version, or "not_decided".
	Cluster string `json:"etcdcluster"`
	// Storage is the version of the storage schema. It is empty before etcd 3.6.
	Storage string `json:"storage"`
}

// Versions requests /version from the member.
func (m *Member) Versions(ctx context.Context) (Versions, error) {
	var versions Versions
	response, err := sendGetRequest(ctx, m.http, m.directHTTPURL()+"/version")
	if err == nil {
		err = json.Unmarshal([]byte(response.Body), &versions)
	}
	if err != nil {
		return versions, fmt.Errorf("/version of %s: %w", m, err)
	}
	return versions, nil
}

var majorMinorPattern = regexp.MustCompile(`^\d+\.\d+$`)

// AwaitClusterVersion waits until every running member reports the cluster version majorMinor, such as "3.6".
func (c *Cluster) AwaitClusterVersion(ctx context.Context, majorMinor string) error {
	if !majorMinorPattern.MatchString(majorMinor) {
		return newUsageError(`a cluster version has the form "3.6", not %q: use Version.MajorMinor`, majorMinor)
	}
	return c.Await(ctx, "cluster version "+majorMinor, func(ctx context.Context) error {
		running := c.Running()
		if len(running) == 0 {
			return NewPermanentError(errors.New("no member is running"))
		}
		for _, m := range running {
			versions, err := m.Versions(ctx)
			if err != nil {
				return err
			}
			if !strings.HasPrefix(versions.Cluster, majorMinor+".") {
				return fmt.Errorf("%s reports %s", m, versions.Cluster)
			}
		}
		return nil
	})
}

// waitForDecidedVersion waits until the leader has a cluster version, which can take 4 s after a restore. A joining
// member exits if no peer has one.
func (c *Cluster) waitForDecidedVersion(ctx context.Context) error {
	return c.Await(ctx, "a cluster version", func(ctx context.Context) error {
		leader, err := c.findAgreedLeader(ctx)
		if err != nil {
			return err
		}
		versions, err := leader.Versions(ctx)
		if err == nil && versions.Cluster == "not_decided" {
			return fmt.Errorf("%s has none", leader)
		}
		return err
	})
}

// Metrics holds the result of one scrape, by metric family name.
type Metrics map[string]*dto.MetricFamily

// Metrics scrapes /metrics.
func (m *Member) Metrics(ctx context.Context) (Metrics, error) {
	response, err := sendGetRequest(ctx, m.http, m.directHTTPURL()+"/metrics")
	if err != nil {
		return nil, fmt.Errorf("metrics of %s: %w", m, err)
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(strings.NewReader(response.Body))
}

// Sum returns the total of a family's counters, gauges and histogram sample counts. It is 0 for an absent family.
func (m Metrics) Sum(family string) float64 {
	var sum float64
	for _, metric := range m[family].GetMetric() {
		sum += metric.GetCounter().GetValue() + metric.GetGauge().GetValue() + float64(metric.GetHistogram().GetSampleCount())
	}
	return sum
}

// Logs returns the output of all of the member's processes. Of each, the first and the last 2 MiB are retained.
func (m *Member) Logs() string {
	var logs strings.Builder
	for _, r := range m.cluster.listRuns() {
		if r.program.Member == m.Name {
			logs.WriteString(r.output.String())
		}
	}
	return logs.String()
}

// LastErrors returns the last few distinct warnings and errors in the log of the member's latest process, oldest first.
// It omits the warnings of a successful start. It also works after Close.
func (m *Member) LastErrors() []string {
	if r := m.currentRun(); r != nil {
		return r.log.LastErrors()
	}
	return nil
}
