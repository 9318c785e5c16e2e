package spec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
)

// Contents is the data that one member serves.
type Contents struct {
	// Revision is the store's revision. It is 0 unless the query selects the whole store.
	Revision int64
	// KeyValues holds the selected keys.
	KeyValues []KeyValue
	// Leases holds the selected leases.
	Leases []Lease
	// History holds each change since the last compaction. A deletion has only Key and ModRevision. It is empty unless
	// the query sets WholeState.
	History []KeyValue
	// Properties holds the rest of the member's state by name, such as "compaction revision" or `role "admin"`. It is
	// empty unless the query sets WholeState.
	Properties map[string]string
}

// KeyValue is a comparable copy of an mvccpb.KeyValue.
type KeyValue struct {
	// Key and Value are complete, and may hold any bytes.
	Key, Value string
	// CreateRevision, ModRevision, Version and Lease are the fields of mvccpb.KeyValue with these names.
	CreateRevision, ModRevision, Version, Lease int64
}

// Lease is the part of a lease's state that does not change with time.
type Lease struct {
	// ID identifies the lease, and GrantedTTL is its full time to live in seconds.
	ID, GrantedTTL int64
	// Keys lists the attached keys in ascending order.
	Keys []string
}

// ContentsQuery selects what ReadContents reads. The zero value selects the whole store: its revision, every key
// and every lease.
type ContentsQuery struct {
	// Prefix, if not empty, selects only the keys under it and their leases, so other keys may change meanwhile.
	Prefix string
	// Revision, if not 0, selects the keys as they were at that revision, and no leases.
	Revision int64
	// WholeState also reads the history, its hash and compaction revision, the alarms, the users and roles, the
	// membership and the versions. It excludes Prefix and Revision, and needs a voter whose store does not change
	// meanwhile. With auth on, the harness's certificate must name a user that has the root role.
	WholeState bool
}

// ReadContents reads a member's contents linearizably. It makes one attempt, so call it under RetryIdempotentCall
// or Cluster.Await.
func ReadContents(ctx context.Context, m *framework.Member, query ContentsQuery) (Contents, error) {
	isWholeStore := query.Prefix == "" && query.Revision == 0
	if query.WholeState && !isWholeStore {
		return Contents{}, fmt.Errorf("ContentsQuery.WholeState excludes Prefix %q and Revision %d", query.Prefix, query.Revision)
	}
	response, err := pb.NewKVClient(m.Conn()).Range(ctx, &pb.RangeRequest{
		Key: []byte(cmp.Or(query.Prefix, "\x00")), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(query.Prefix)), Revision: query.Revision,
	})
	if err != nil {
		return Contents{}, err
	}
	var contents Contents
	var leaseIDs []int64
	for _, kv := range response.Kvs {
		contents.KeyValues = append(contents.KeyValues, copyKeyValue(kv))
		if kv.Lease != 0 && query.Prefix != "" && query.Revision == 0 && !slices.Contains(leaseIDs, kv.Lease) {
			leaseIDs = append(leaseIDs, kv.Lease)
		}
	}
	leaseClient := pb.NewLeaseClient(m.Conn())
	if isWholeStore {
		contents.Revision = response.GetHeader().GetRevision()
		list, err := leaseClient.LeaseLeases(ctx, &pb.LeaseLeasesRequest{})
		if err != nil {
			return Contents{}, err
		}
		for _, lease := range list.Leases {
			leaseIDs = append(leaseIDs, lease.ID)
		}
	}
	for _, id := range leaseIDs {
		status, err := leaseClient.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: id, Keys: true})
		if err != nil {
			return Contents{}, err
		}
		lease := Lease{ID: id, GrantedTTL: status.GrantedTTL}
		for _, key := range status.Keys {
			lease.Keys = append(lease.Keys, string(key))
		}
		slices.Sort(lease.Keys)
		contents.Leases = append(contents.Leases, lease)
	}
	if query.WholeState {
		err = contents.readRemainingState(ctx, m)
	}
	return contents, err
}

func copyKeyValue(kv *mvccpb.KeyValue) KeyValue {
	return KeyValue{string(kv.Key), string(kv.Value), kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease}
}

// Subtract returns the items of c that other lacks or holds with any field changed. It ignores their order.
func (c Contents) Subtract(other Contents) Contents {
	identify := func(kv KeyValue) KeyValue { return kv }
	properties := maps.Clone(c.Properties)
	maps.DeleteFunc(properties, func(name, value string) bool {
		otherValue, found := other.Properties[name]
		return found && otherValue == value
	})
	return Contents{
		KeyValues:  subtractMultiset(c.KeyValues, other.KeyValues, identify),
		Leases:     subtractMultiset(c.Leases, other.Leases, Lease.String),
		History:    subtractMultiset(c.History, other.History, identify),
		Properties: properties,
	}
}

func subtractMultiset[Item any, Identity comparable](items, others []Item, identify func(Item) Identity) (difference []Item) {
	counts := map[Identity]int{}
	for _, other := range others {
		counts[identify(other)]++
	}
	for _, item := range items {
		identity := identify(item)
		if counts[identity]--; counts[identity] < 0 {
			difference = append(difference, item)
		}
	}
	return difference
}

// String shows every field of the lease.
func (l Lease) String() string {
	return fmt.Sprintf("lease %x: granted for %d s, holding %q", l.ID, l.GrantedTTL, l.Keys)
}

// CompareContents returns nil if actual has the revision and the items of expected, equal in every field.
// Otherwise its error continues a sentence that begins with a member's name, and abbreviates long values and lists.
func CompareContents(expected, actual Contents) error {
	var clauses []string
	if actual.Revision != expected.Revision {
		clauses = append(clauses, fmt.Sprintf("is at revision %d, but must be at %d", actual.Revision, expected.Revision))
	}
	addClause := func(verb string, difference, counterpart Contents) {
		if items := formatDifference(difference, counterpart); len(items) > 0 {
			clauses = append(clauses, fmt.Sprintf("%s (%d in all): %s", verb, len(items), strings.Join(items[:min(len(items), 5)], ", ")))
		}
	}
	missing, unexpected := expected.Subtract(actual), actual.Subtract(expected)
	addClause("lacks", missing, unexpected)
	addClause("wrongly holds", unexpected, missing)
	if len(clauses) == 0 {
		return nil
	}
	return errors.New(strings.Join(clauses, "; it "))
}

// formatDifference abbreviates each item of difference. It adds detail where the abbreviation would hide how the item
// differs from the one in counterpart.
func formatDifference(difference, counterpart Contents) []string {
	const maxListedKeys = 10
	items := formatKeyValues("", difference.KeyValues, counterpart.KeyValues)
	for _, lease := range difference.Leases {
		switch index := slices.IndexFunc(counterpart.Leases, func(other Lease) bool { return other.ID == lease.ID }); {
		case index < 0:
			items = append(items, fmt.Sprintf("lease %x", lease.ID))
		case len(lease.Keys) > maxListedKeys:
			keys := subtractMultiset(lease.Keys, counterpart.Leases[index].Keys, func(key string) string { return key })
			items = append(items, fmt.Sprintf("lease %x: granted for %d s, holding %d keys, of which these differ: %q",
				lease.ID, lease.GrantedTTL, len(lease.Keys), keys[:min(len(keys), maxListedKeys)]))
		default:
			items = append(items, lease.String())
		}
	}
	for _, name := range slices.Sorted(maps.Keys(difference.Properties)) {
		items = append(items, name+": "+difference.Properties[name])
	}
	return append(items, formatKeyValues("the event ", difference.History, counterpart.History)...)
}

func formatKeyValues(label string, difference, counterpart []KeyValue) (items []string) {
	abbreviate := func(kv KeyValue) string {
		return fmt.Sprintf("%s=%.20s (created %d, changed %d, version %d, lease %x)", kv.Key, kv.Value, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease)
	}
	counterpartValues := map[string]string{}
	for _, kv := range counterpart {
		counterpartValues[abbreviate(kv)] = kv.Value
	}
	for _, kv := range difference {
		item := abbreviate(kv)
		if other, ambiguous := counterpartValues[item]; ambiguous {
			offset := 0
			for offset < min(len(kv.Value), len(other)) && kv.Value[offset] == other[offset] {
				offset++
			}
			item += fmt.Sprintf(" with %.20q at byte %d of %d", kv.Value[offset:], offset, len(kv.Value))
		}
		items = append(items, label+item)
	}
	return items
}
