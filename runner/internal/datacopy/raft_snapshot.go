package datacopy

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"io/fs"
	"regexp"
	"strconv"

	"go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
)

// raftSnapshot describes a raft snapshot. Its record in the WAL has no members and no v2Nodes.
type raftSnapshot struct {
	term, index uint64
	confState   *raftpb.ConfState
	// members holds the member records of the v2 store.
	members map[uint64]Member
	v2Nodes int
}

// copyRaftSnapshot omits a file that is empty or fails its checksum, because etcd would skip it too.
func (c *copier) copyRaftSnapshot(file sourceFile) (summary raftSnapshot, err error) {
	snapshot, err := snap.Read(zap.NewNop(), file.path)
	if _, isUnreadable := errors.AsType[*fs.PathError](err); isUnreadable {
		return summary, err
	} else if err != nil {
		return summary, nil //nolint:nilerr // See the function's comment.
	}
	metadata := snapshot.GetMetadata()
	summary = raftSnapshot{term: metadata.GetTerm(), index: metadata.GetIndex(), confState: metadata.GetConfState(), members: map[uint64]Member{}}
	if snapshot.Data, err = c.rewriteV2Store(snapshot.Data, &summary); err != nil {
		return summary, err
	}
	return summary, snap.New(zap.NewNop(), c.target.snapPath()).SaveSnap(snapshot)
}

// These patterns match JSON pointers into the v2 store. /0 holds the membership, /1 the keys and /2 the users and roles.
var (
	memberValuePointer = regexp.MustCompile(`^/Root/Children/0/Children/members/Children/([^/]+)/Children/(raftAttributes|attributes)/Value$`)
	clientNodePointer  = regexp.MustCompile(`^/Root/Children/(1|2/Children/[^/]+)(/Children/[^/]+)+/Path$`)
)

// errMalformedV2Store omits the decoder's error, whose JSON pointer contains keys.
var errMalformedV2Store = errors.New("its v2 store is not valid JSON, so its peer URLs cannot be replaced")

// rewriteV2Store copies the JSON of a v2 store token by token, and records its members and other nodes in summary.
func (c *copier) rewriteV2Store(store []byte, summary *raftSnapshot) ([]byte, error) {
	var output bytes.Buffer
	// etcd encodes each invalid byte of a key as U+FFFD, so different keys can have the same name.
	decoder := jsontext.NewDecoder(bytes.NewBuffer(store), jsontext.AllowDuplicateNames(true))
	encoder := jsontext.NewEncoder(&output, jsontext.AllowDuplicateNames(true))
	for {
		token, err := decoder.ReadToken()
		if errors.Is(err, io.EOF) {
			return output.Bytes(), nil
		} else if err != nil {
			return nil, errMalformedV2Store
		}
		// Names and values alternate in an object, so the count of tokens is even after a value.
		if _, count := decoder.StackIndex(decoder.StackDepth()); token.Kind() == jsontext.KindString && count%2 == 0 {
			if token, err = c.rewriteV2Value(token.Clone(), string(decoder.StackPointer()), summary); err != nil {
				return nil, err
			}
		}
		if encoder.WriteToken(token) != nil {
			return nil, errMalformedV2Store
		}
	}
}

func (c *copier) rewriteV2Value(value jsontext.Token, pointer string, summary *raftSnapshot) (jsontext.Token, error) {
	if clientNodePointer.MatchString(pointer) {
		summary.v2Nodes++
	}
	match := memberValuePointer.FindStringSubmatch(pointer)
	if match == nil {
		return value, nil
	}
	_, rewritten, err := c.rewriteMember([]byte(value.String()))
	// A member's fields are divided between its two nodes.
	id, _ := strconv.ParseUint(match[1], 16, 64) // etcd refuses to start with any other name.
	member := summary.members[id]
	if err == nil {
		err = json.Unmarshal([]byte(value.String()), &member)
	}
	summary.members[id] = member
	return jsontext.String(string(rewritten)), err
}
