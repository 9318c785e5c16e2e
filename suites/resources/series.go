package resources

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// scrape holds the samples of a page of metrics by name, without the buckets of histograms.
type scrape map[string][]sample

type sample struct {
	// labels has a comma before each label, as in `,op="Put",success="true"`.
	labels string
	value  float64
}

func parseScrape(page string) (scrape, error) {
	s := scrape{}
	for line := range strings.Lines(page) {
		nameEnd, valueStart := strings.IndexAny(line, "{ "), strings.LastIndexByte(line, ' ')
		if nameEnd < 0 || valueStart < nameEnd || line[0] == '#' || strings.HasSuffix(line[:nameEnd], "_bucket") {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[valueStart:]), 64)
		if err != nil {
			return nil, fmt.Errorf("the metric %s: %w", line[:nameEnd], err)
		}
		s[line[:nameEnd]] = append(s[line[:nameEnd]], sample{"," + strings.Trim(line[nameEnd:valueStart], "{}"), value})
	}
	return s, nil
}

// sumSeries returns the sum of the samples that selector matches. A selector is the name of a sample, and then the
// labels that it must have, as in "etcd_server_apply_duration_seconds_count op=Put success=true".
func (s scrape) sumSeries(selector string) (sum float64) {
	words := strings.Fields(selector)
	for _, sample := range s[words[0]] {
		lacksLabel := func(label string) bool {
			return !strings.Contains(sample.labels, ","+strings.Replace(label, "=", `="`, 1)+`"`)
		}
		if !slices.ContainsFunc(words[1:], lacksLabel) {
			sum += sample.value
		}
	}
	return sum
}

// interval is a closed interval.
type interval struct{ min, max float64 }

func exactly(value float64) interval { return interval{value, value} }
func atLeast(value float64) interval { return interval{value, math.Inf(1)} }

func (i interval) String() string {
	switch {
	case i.min == i.max:
		return fmt.Sprint(i.min)
	case math.IsInf(i.max, 1):
		return fmt.Sprint("at least ", i.min)
	}
	return fmt.Sprint(i.min, " to ", i.max)
}

// expectations holds an interval for each selector of sumSeries.
type expectations map[string]interval

// checkSeries compares the change from before to after with expected, or the values of after if before is nil. A
// selector without labels must match a sample. One with labels need not, because a series exists only after its first update.
func checkSeries(before, after scrape, expected expectations) error {
	verb := "changed by"
	if before == nil {
		verb = "is"
	}
	var errs []error
	for _, selector := range slices.Sorted(maps.Keys(expected)) {
		actual, bounds := after.sumSeries(selector)-before.sumSeries(selector), expected[selector]
		if !strings.Contains(selector, " ") && after[selector] == nil {
			errs = append(errs, fmt.Errorf("the metric %s is missing", selector))
		} else if math.IsNaN(actual) || actual < bounds.min || actual > bounds.max {
			errs = append(errs, fmt.Errorf("%s %s %v, expected %s", selector, verb, actual, bounds))
		}
	}
	return errors.Join(errs...)
}
