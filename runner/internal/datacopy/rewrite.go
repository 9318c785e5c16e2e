package datacopy

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strings"
)

// Rewrite lists the differences between a copy and its original. The zero value makes none.
type Rewrite struct {
	// PeerURLs, if not nil, maps each stored peer URL to its replacement. A URL that it lacks is an error. Different URLs
	// must have different replacements, because etcd rejects a duplicate when it replays a membership change.
	PeerURLs map[string]string
	// MemberID, if not 0, makes the copy the directory of that member of the same cluster.
	MemberID uint64
	// ExtendLeases adds LeaseExtension to the TTL of every lease.
	ExtendLeases bool
	// DeleteAlarms removes the alarms from the database. It is only for a restored one: entries that an alarm rejected on
	// one member would otherwise succeed on a member that has yet to apply them.
	DeleteAlarms bool
}

// LeaseExtension is a TTL in seconds, about 115 days, that no check outlasts.
const LeaseExtension = 10_000_000

// maxLeaseTTL is the largest TTL in seconds that etcd grants.
const maxLeaseTTL = 9_000_000_000

// extendTTL keeps a TTL that etcd rejects unchanged, so that a replayed grant is rejected again.
func extendTTL(ttl int64) int64 {
	if ttl > maxLeaseTTL-LeaseExtension {
		return ttl
	}
	return max(ttl, 0) + LeaseExtension
}

// extendRemainingTTL keeps 0, which means that a lease has no checkpoint.
func extendRemainingTTL(ttl int64) int64 {
	if ttl <= 0 {
		return ttl
	}
	return extendTTL(ttl)
}

// Member is a member's record, in the JSON form that the database, the v2 store and the raft log share.
type Member struct {
	// ID is the raft ID.
	ID uint64 `json:"id"`
	// Name is empty until the member has published it.
	Name string `json:"name"`
	// PeerURLs are the URLs that the other members dial.
	PeerURLs []string `json:"peerURLs"`
	// IsLearner is set for a member that does not vote.
	IsLearner bool `json:"isLearner"`
}

// rewriter applies a Rewrite, and collects the peer URLs that it finds.
type rewriter struct {
	Rewrite
	peerURLs []string
}

// errMalformedMember omits the decoder's error, which quotes the input.
var errMalformedMember = errors.New("a member record is not valid JSON, so its peer URLs cannot be replaced")

// rewriteMember decodes a member record, and returns it with its peer URLs replaced and all other fields unchanged.
func (r *rewriter) rewriteMember(record []byte) (member Member, rewritten []byte, err error) {
	var fields map[string]jsontext.Value
	if json.Unmarshal(record, &fields) != nil || json.Unmarshal(record, &member) != nil {
		return member, nil, errMalformedMember
	}
	for name, value := range fields {
		// etcd's decoder ignores the case of names.
		if !strings.EqualFold(name, "peerURLs") {
			continue
		}
		var urls []string
		if json.Unmarshal(value, &urls) != nil {
			return member, nil, errMalformedMember
		}
		r.peerURLs = append(r.peerURLs, urls...)
		if r.PeerURLs == nil || len(urls) == 0 {
			continue
		}
		for i, url := range urls {
			if urls[i] = r.PeerURLs[url]; urls[i] == "" {
				return member, nil, fmt.Errorf("a peer URL of member %x has no replacement", member.ID)
			}
		}
		if fields[name], err = json.Marshal(urls); err != nil {
			return member, nil, err
		}
	}
	if r.PeerURLs == nil {
		return member, record, nil
	}
	rewritten, err = json.Marshal(fields, json.Deterministic(true))
	return member, rewritten, err
}
