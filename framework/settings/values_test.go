package settings

import (
	"maps"
	"slices"
	"testing"

	"github.com/etcdconform/etcdconform/framework/binaries"
)

func TestTranslationForEachMinor(t *testing.T) {
	old := Values{"experimental-initial-corrupt-check": "true", "experimental-corrupt-check-time": "5s", "max-wals": "3"}
	modern := Values{"feature-gates": "InitialCorruptCheck=true", "corrupt-check-time": "5s", "max-wals": "3"}
	for _, given := range []Values{old, modern} {
		for minor, expected := range map[int]Values{5: old, 6: given, 7: modern, 8: modern} {
			if actual := given.TranslateForVersion(binaries.Version{Major: 3, Minor: minor}); !maps.Equal(actual, expected) {
				t.Errorf("%v for 3.%d: actual %v, expected %v", given, minor, actual, expected)
			}
		}
	}
}

func TestWithOverridesAcrossSpellings(t *testing.T) {
	base := Values{"experimental-corrupt-check-time": "5s", "feature-gates": "LeaseCheckpoint=true,InitialCorruptCheck=true", "max-wals": "3"}
	merged, overridden := base.MergeOverrides(Values{"corrupt-check-time": "1s", "experimental-initial-corrupt-check": "true"})
	expected := []string{"--corrupt-check-time=1s", "--experimental-initial-corrupt-check=true", "--feature-gates=LeaseCheckpoint=true", "--max-wals=3"}
	if !slices.Equal(merged.Flags(), expected) || !slices.Equal(overridden, []string{"experimental-corrupt-check-time"}) {
		t.Errorf("actual %v, overriding %v", merged.Flags(), overridden)
	}
}

func TestIntAndVariable(t *testing.T) {
	v := Values{"max-wals": "3", "metrics": "basic"}
	if actual := []int{v.GetInt("max-wals", 9), v.GetInt("metrics", 9), v.GetInt("absent", 9)}; !slices.Equal(actual, []int{3, 9, 9}) {
		t.Errorf("actual %v", actual)
	}
	if actual := FormatVariableName("max-wals"); actual != "ETCD_MAX_WALS" {
		t.Errorf("actual %s", actual)
	}
}
