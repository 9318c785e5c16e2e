package watch

import (
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/internal/kvmodel"
)

// unbounded, as the end of a range, selects every key from the start on. As both start and end, it selects all keys.
const unbounded = kvmodel.Unbounded

// watchRequest describes a watch. Its keys omit the store's prefix. The zero value watches all the spec's keys from now.
type watchRequest struct {
	// key selects one key or, with end, a range. If key is empty, prefix selects the keys.
	prefix, key, end  string
	startRevision, id int64

	previous, periodic, fragments bool
	noPuts, noDeletes             bool
}

// getKeyRange returns the key and the range end of the watch, for keys under storePrefix.
func (r watchRequest) getKeyRange(storePrefix string) (key, end string) {
	if r.key == "" {
		return storePrefix + r.prefix, clientv3.GetPrefixRangeEnd(storePrefix + r.prefix)
	}
	addPrefix := func(key string) string {
		if key == "" || key == unbounded {
			return key
		}
		return storePrefix + key
	}
	return addPrefix(r.key), addPrefix(r.end)
}

func (r watchRequest) encodeMessage(storePrefix string) *pb.WatchRequest {
	key, end := r.getKeyRange(storePrefix)
	create := &pb.WatchCreateRequest{
		Key: []byte(key), RangeEnd: []byte(end), StartRevision: r.startRevision, WatchId: r.id,
		PrevKv: r.previous, ProgressNotify: r.periodic, Fragment: r.fragments,
	}
	if r.noPuts {
		create.Filters = append(create.Filters, pb.WatchCreateRequest_NOPUT)
	}
	if r.noDeletes {
		create.Filters = append(create.Filters, pb.WatchCreateRequest_NODELETE)
	}
	return &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}
}

func (r watchRequest) String() string {
	text := fmt.Sprintf("the keys from %q up to %q", r.key, r.end)
	switch {
	case r.key == "" && r.prefix == "":
		text = "all the spec's keys"
	case r.key == "":
		text = fmt.Sprintf("the keys under %q", r.prefix)
	case r.end == "":
		text = fmt.Sprintf("the key %q", r.key)
	}
	if r.noPuts {
		text += " without puts"
	}
	if r.noDeletes {
		text += " without deletes"
	}
	return text
}
