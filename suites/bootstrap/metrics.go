package bootstrap

import (
	"context"
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	dto "github.com/prometheus/client_model/go"

	"github.com/etcdconform/etcdconform/framework"
)

// checkMetrics compares the metrics of m with expected, whose keys are selectors for sumSeries.
func checkMetrics(ctx context.Context, m *framework.Member, expected map[string]float64) error {
	metrics, err := m.Metrics(ctx)
	if err != nil {
		return err
	}
	return compareMetrics(m, metrics, expected)
}

func compareMetrics(m *framework.Member, metrics framework.Metrics, expected map[string]float64) error {
	for family, value := range expected {
		if name, _, hasLabels := strings.Cut(family, " "); metrics[name] == nil && (!hasLabels || value != 0) {
			return fmt.Errorf("%s has no metric %s", m, name)
		}
		if actual := sumSeries(metrics, family); actual != value {
			return fmt.Errorf("%s of %s is %v, not %v", family, m, actual, value)
		}
	}
	return nil
}

// sumSeries is Metrics.Sum for a selector: the name of a family, and then labels that a series must have, as in
// "grpc_server_handled_total grpc_method=Put grpc_code=OK".
func sumSeries(metrics framework.Metrics, selector string) float64 {
	words := strings.Fields(selector)
	selected := &dto.MetricFamily{}
	for _, series := range metrics[words[0]].GetMetric() {
		matchCount := 0
		for _, label := range series.GetLabel() {
			if slices.Contains(words[1:], label.GetName()+"="+label.GetValue()) {
				matchCount++
			}
		}
		if matchCount == len(words)-1 {
			selected.Metric = append(selected.Metric, series)
		}
	}
	return framework.Metrics{selector: selected}.Sum(selector)
}

// awaitMetrics polls, because etcd can update a metric after it has responded to the call that changed it.
func awaitMetrics(ctx context.Context, c *framework.Cluster, m *framework.Member, expected map[string]float64) {
	GinkgoHelper()
	Expect(c.Await(ctx, "the metrics of "+m.String(), func(ctx context.Context) error { return checkMetrics(ctx, m, expected) })).To(Succeed())
}

func listLabelValues(metrics framework.Metrics, family string) []string {
	var values []string
	for _, series := range metrics[family].GetMetric() {
		for _, label := range series.GetLabel() {
			values = append(values, label.GetValue())
		}
	}
	return values
}
