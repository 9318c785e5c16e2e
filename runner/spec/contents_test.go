package spec

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestCompareContents(t *testing.T) {
	const (
		lacksKey   = "lacks (1 in all): a=v (created 2, changed 3, version 2, lease 0); it wrongly holds (1 in all): "
		longKey    = "b=xxxxxxxxxxxxxxxxxxxx (created 4, changed 4, version 1, lease 1f)"
		lacksLease = `lacks (1 in all): lease 1f: granted for 60 s, holding ["b"]; it wrongly holds (1 in all): `
	)
	newContents := func() Contents {
		return Contents{
			Revision:   7,
			KeyValues:  []KeyValue{{"a", "v", 2, 3, 2, 0}, {"b", strings.Repeat("x", 30), 4, 4, 1, 0x1f}},
			Leases:     []Lease{{0x1f, 60, []string{"b"}}},
			History:    []KeyValue{{Key: "c", ModRevision: 5}},
			Properties: map[string]string{"auth": "enabled"},
		}
	}
	for _, row := range []struct {
		name     string
		mutate   func(*Contents)
		expected string
	}{
		{"order", func(c *Contents) { slices.Reverse(c.KeyValues) }, ""},
		{"revision", func(c *Contents) { c.Revision-- }, "is at revision 6, but must be at 7"},
		{"key", func(c *Contents) { c.KeyValues[0].Key = "A" }, lacksKey + "A=v (created 2, changed 3, version 2, lease 0)"},
		{"value", func(c *Contents) { c.KeyValues[0].Value = "" }, lacksKey + "a= (created 2, changed 3, version 2, lease 0)"},
		{"create revision", func(c *Contents) { c.KeyValues[0].CreateRevision++ }, lacksKey + "a=v (created 3, changed 3, version 2, lease 0)"},
		{"mod revision", func(c *Contents) { c.KeyValues[0].ModRevision++ }, lacksKey + "a=v (created 2, changed 4, version 2, lease 0)"},
		{"version", func(c *Contents) { c.KeyValues[0].Version++ }, lacksKey + "a=v (created 2, changed 3, version 3, lease 0)"},
		{"lease of a key", func(c *Contents) { c.KeyValues[0].Lease++ }, lacksKey + "a=v (created 2, changed 3, version 2, lease 1)"},
		{
			"end of a long value", func(c *Contents) { c.KeyValues[1].Value = strings.Repeat("x", 29) + "y" },
			"lacks (1 in all): " + longKey + ` with "x" at byte 29 of 30; it wrongly holds (1 in all): ` + longKey + ` with "y" at byte 29 of 30`,
		},
		{"duplicate key", func(c *Contents) { c.KeyValues = append(c.KeyValues, c.KeyValues[1]) }, "wrongly holds (1 in all): " + longKey},
		{"missing lease", func(c *Contents) { c.Leases = nil }, "lacks (1 in all): lease 1f"},
		{"granted TTL", func(c *Contents) { c.Leases[0].GrantedTTL = 5 }, lacksLease + `lease 1f: granted for 5 s, holding ["b"]`},
		{"attached keys", func(c *Contents) { c.Leases[0].Keys = nil }, lacksLease + "lease 1f: granted for 60 s, holding []"},
		{
			"many attached keys", func(c *Contents) { c.Leases[0].Keys = append(slices.Repeat([]string{"c"}, 11), "b") },
			lacksLease + `lease 1f: granted for 60 s, holding 12 keys, of which these differ: ["c" "c" "c" "c" "c" "c" "c" "c" "c" "c"]`,
		},
		{"missing event", func(c *Contents) { c.History = nil }, "lacks (1 in all): the event c= (created 0, changed 5, version 0, lease 0)"},
		{"changed property", func(c *Contents) { c.Properties["auth"] = "disabled" }, "lacks (1 in all): auth: enabled; it wrongly holds (1 in all): auth: disabled"},
		{"missing property", func(c *Contents) { c.Properties = nil }, "lacks (1 in all): auth: enabled"},
		{"additional empty property", func(c *Contents) { c.Properties["downgrade"] = "" }, "wrongly holds (1 in all): downgrade: "},
		{
			"long list", func(c *Contents) { c.Leases = append(c.Leases, slices.Repeat([]Lease{{ID: 1}}, 6)...) },
			"wrongly holds (6 in all): lease 1, lease 1, lease 1, lease 1, lease 1",
		},
	} {
		t.Run(row.name, func(t *testing.T) {
			actual := newContents()
			row.mutate(&actual)
			if err := CompareContents(newContents(), actual); row.expected == "" {
				require.NoError(t, err)
			} else {
				require.EqualError(t, err, row.expected)
			}
		})
	}
}

func TestCompareContentsIgnoresOrderAndDetectsAnyChangedByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		expected := Contents{KeyValues: rapid.SliceOfN(rapid.Make[KeyValue](), 1, 8).Draw(t, "keyValues")}
		actual := Contents{KeyValues: slices.Clone(rapid.Permutation(expected.KeyValues).Draw(t, "permutation"))}
		require.NoError(t, CompareContents(expected, actual))

		value := []byte(actual.KeyValues[0].Value + "\x00")
		value[rapid.IntRange(0, len(value)-1).Draw(t, "offset")]++
		actual.KeyValues[0].Value = string(value)
		require.Error(t, CompareContents(expected, actual))
	})
}
