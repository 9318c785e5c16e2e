package auth

import (
	"cmp"
	"fmt"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// accessType is a bit set of the permissions that a grant gives or a request requires.
type accessType int

const (
	read accessType = 1 << iota
	write
)

func (a accessType) String() string {
	return [...]string{"nothing", "read", "write", "read and write"}[a]
}

// keyRange is a key and a range end, as in etcd's API. An empty end means only key, and openEnd means all keys from
// key.
type keyRange struct{ key, end string }

const openEnd = "\x00"

func newPrefixRange(key string) keyRange { return keyRange{key, clientv3.GetPrefixRangeEnd(key)} }

func (s keyRange) String() string {
	switch s.end {
	case "":
		return fmt.Sprintf("the key %q", s.key)
	case openEnd:
		return fmt.Sprintf("all keys from %q", s.key)
	default:
		return fmt.Sprintf("the keys [%q, %q)", s.key, s.end)
	}
}

func (s keyRange) containsKey(key string) bool {
	return s.key <= key && (s.end == openEnd || key < s.getExclusiveEnd())
}

// getExclusiveEnd returns the lowest key after s, whose end must not be openEnd.
func (s keyRange) getExclusiveEnd() string { return cmp.Or(s.end, s.key+"\x00") }

type grant struct {
	keyRange
	access accessType
}

func (g grant) String() string { return fmt.Sprintf("%s on %s", g.access, g.keyRange) }

// isPermitted models etcd's rule: for each required access type, every requested key must be in some grant of that
// type.
func isPermitted(grants []grant, required accessType, requested keyRange) bool {
	return (required&read == 0 || coversRange(grants, read, requested)) && (required&write == 0 || coversRange(grants, write, requested))
}

func coversRange(grants []grant, kind accessType, requested keyRange) bool {
	for nextKey := requested.key; requested.containsKey(nextKey); {
		i := slices.IndexFunc(grants, func(g grant) bool { return g.access&kind != 0 && g.containsKey(nextKey) })
		if i < 0 {
			return false
		}
		if grants[i].end == openEnd {
			return true
		}
		nextKey = grants[i].getExclusiveEnd()
	}
	return true
}

// listKeyRanges returns every key range whose bounds are among keys, which must be sorted.
func listKeyRanges(keys ...string) []keyRange {
	var keyRanges []keyRange
	for i, key := range keys {
		for _, end := range append([]string{"", openEnd}, keys[i+1:]...) {
			keyRanges = append(keyRanges, keyRange{key, end})
		}
	}
	return keyRanges
}
