package session

import (
	"errors"
	"testing"
	"time"

	"github.com/onsi/gomega"
	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
)

func TestOnlyTheTimeoutOfAnEventuallyIsInconclusiveUnderStarvation(t *testing.T) {
	isReady := func() bool { return false }
	violation := &outcome.Violation{Code: "lost-write", Err: errors.New("lost a write")}
	for name, c := range map[string]struct {
		assert   func(gomega.Gomega)
		expected outcome.Kind
	}{
		"eventually":   {func(g gomega.Gomega) { g.Eventually(isReady, "1ms").Should(gomega.BeTrue()) }, outcome.KindInconclusive},
		"consistently": {func(g gomega.Gomega) { g.Consistently(isReady).Should(gomega.BeTrue()) }, outcome.KindViolation},
		"assertion":    {func(g gomega.Gomega) { g.Expect("Timed out after 1.000s.\n").To(gomega.BeEmpty()) }, outcome.KindViolation},
		"coded":        {func(g gomega.Gomega) { g.Eventually(func() error { return violation }, "1ms").Should(gomega.Succeed()) }, outcome.KindViolation},
		"stopped": {func(g gomega.Gomega) {
			g.Eventually(func() error { return gomega.StopTrying("wrong") }).Should(gomega.Succeed())
		}, outcome.KindViolation},
	} {
		var observations []outcome.Observation
		c.assert(gomega.NewGomega(func(message string, _ ...int) {
			for _, finding := range listFailureFindings(stripGoTypes(message), []error{violation}) {
				observations = append(observations, outcome.Observation{Finding: finding, Time: time.Now()})
			}
		}))
		require.Len(t, observations, 1, name)
		starvation := []outcome.Disturbance{{OnlyTimeouts: true, Cause: errors.New("overloaded")}}
		require.Equal(t, c.expected, outcome.AttributeFindings(observations, starvation)[0].Kind, name)
		require.Equal(t, outcome.KindViolation, outcome.AttributeFindings(observations, nil)[0].Kind, name)
	}
}
