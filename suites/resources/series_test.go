package resources

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCheckSeries(t *testing.T) {
	before, err := parseScrape("calls{op=\"Put\",ok=\"true\"} 1\n")
	require.NoError(t, err)
	after, err := parseScrape(`# HELP calls The calls.
calls{op="Put",ok="true"} 3
calls{op="Put",ok="not quite"} 4
calls{loop="Put"} 8
calls_bucket{le="1"} 16
idle 0
ratio NaN
`)
	require.NoError(t, err)
	for _, test := range []struct {
		before        scrape
		expected      expectations
		expectedError string
	}{
		{nil, expectations{"calls": exactly(15), "calls op=Put": exactly(7), "calls ok=true op=Put": exactly(3), "idle": exactly(0)}, ""},
		{nil, expectations{"calls op=Pu": exactly(0), "absent op=Put": exactly(0)}, ""},
		{before, expectations{"calls ok=true": exactly(2), "calls": atLeast(14)}, ""},
		{before, expectations{"calls ok=true": exactly(3)}, "calls ok=true changed by 2, expected 3"},
		{nil, expectations{"calls": atLeast(16)}, "calls is 15, expected at least 16"},
		{nil, expectations{"calls": {1, 14}}, "calls is 15, expected 1 to 14"},
		{nil, expectations{"ratio": atLeast(0)}, "ratio is NaN, expected at least 0"},
		{nil, expectations{"absent": exactly(0)}, "the metric absent is missing"},
	} {
		if err := checkSeries(test.before, after, test.expected); test.expectedError == "" {
			assert.NoError(t, err)
		} else {
			assert.EqualError(t, err, test.expectedError)
		}
	}
}
