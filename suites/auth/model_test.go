package auth

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestIsPermitted(t *testing.T) {
	for _, test := range []struct {
		name      string
		grants    []grant
		required  accessType
		requested keyRange
		expected  bool
	}{
		{"no grant", nil, read, keyRange{"a", ""}, false},
		{"one key", []grant{{keyRange{"a", ""}, read}}, read, keyRange{"a", ""}, true},
		{"one key is no prefix", []grant{{keyRange{"a", ""}, read}}, read, newPrefixRange("a"), false},
		{"one key as a range", []grant{{keyRange{"a", ""}, read}}, read, keyRange{"a", "a\x00"}, true},
		{"the end is outside", []grant{{keyRange{"a", "b"}, read}}, read, keyRange{"b", ""}, false},
		{"writing is not reading", []grant{{keyRange{"a", "b"}, write}}, read, keyRange{"a", ""}, false},
		{"both from two grants", []grant{{keyRange{"a", "c"}, write}, {keyRange{"b", "d"}, read}}, read | write, keyRange{"b", "c"}, true},
		{"adjacent grants join", []grant{{keyRange{"b", "c"}, read}, {keyRange{"a", "b"}, read}}, read, keyRange{"a", "c"}, true},
		{"a gap of one key", []grant{{keyRange{"a", "b"}, read}, {keyRange{"b\x00", "c"}, read}}, read, keyRange{"a", "c"}, false},
		{"open needs open", []grant{{keyRange{"a", "\xff"}, read}}, read, keyRange{"a", openEnd}, false},
		{"all keys", []grant{{keyRange{"\x00", openEnd}, read}}, read, keyRange{"a", openEnd}, true},
	} {
		if actual := isPermitted(test.grants, test.required, test.requested); actual != test.expected {
			t.Errorf("%s: isPermitted returned %t, expected %t", test.name, actual, test.expected)
		}
	}
}

func TestIsPermittedMatchesPerKeyCheck(t *testing.T) {
	keyRanges := listKeyRanges("a", "b", "c", "d")
	keys := []string{"a", "a\x00", "b", "b\x00", "c", "c\x00", "d", "d\x00"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var grants []grant
		for range random.IntN(5) {
			grants = append(grants, grant{keyRanges[random.IntN(len(keyRanges))], read})
		}
		requested := keyRanges[random.IntN(len(keyRanges))]
		expected := !slices.ContainsFunc(keys, func(key string) bool {
			return requested.containsKey(key) && !slices.ContainsFunc(grants, func(g grant) bool { return g.containsKey(key) })
		})
		if actual := isPermitted(grants, read, requested); actual != expected {
			t.Fatalf("%v for %s: isPermitted returned %t, expected %t", grants, requested, actual, expected)
		}
	}
}
