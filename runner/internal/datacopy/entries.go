package datacopy

import (
	"encoding/json/v2"
	"fmt"
	"regexp"
	"strconv"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// rewriteEntry records the effect of an entry in c.log. It returns the data of the copy, or nil if that is unchanged.
func (c *copier) rewriteEntry(entry *raftpb.Entry) ([]byte, error) {
	c.log.appendEntry(entry.GetTerm(), entry.GetIndex())
	switch entry.GetType() {
	case raftpb.EntryNormal:
		return c.rewriteRequest(entry.Data)
	case raftpb.EntryConfChange:
		return c.rewriteConfChange(entry.Data)
	}
	return nil, fmt.Errorf("peer URLs cannot be replaced in an entry of type %s", entry.GetType())
}

func (c *copier) rewriteConfChange(data []byte) (_ []byte, err error) {
	var change raftpb.ConfChange
	if err := proto.Unmarshal(data, &change); err != nil {
		return nil, err
	}
	var member Member
	var options struct {
		IsPromote bool `json:"isPromote"`
	}
	if len(change.Context) > 0 {
		if json.Unmarshal(change.Context, &options) != nil {
			return nil, errMalformedMember
		}
		if member, change.Context, err = c.rewriteMember(change.Context); err != nil {
			return nil, err
		}
	}
	member.ID, member.IsLearner = change.GetNodeId(), change.GetType() == raftpb.ConfChangeAddLearnerNode
	changeType := change.GetType()
	c.log.addEffect(func(r *replayState) { r.applyConfChange(changeType, member, options.IsPromote) })
	if c.PeerURLs == nil {
		return nil, nil
	}
	return proto.Marshal(&change)
}

// The numbers of the fields that are read without decoding a whole request. A v2 request is either the whole entry, or
// field v2Field of an InternalRaftRequest.
const (
	v2Field, v2MethodField, v2PathField, v2ValueField = 2, 2, 3, 4
	leaseGrantField, alarmField, leaseCheckpointField = 8, 10, 11
	clusterVersionField, memberAttributesField        = 1300, 1301
)

var (
	v2Method             = regexp.MustCompile(`^[A-Z]+$`)
	memberAttributesPath = regexp.MustCompile(`^/0/members/([0-9a-f]{1,16})/attributes$`)
)

// findField returns the content of a length-delimited field of a protobuf message, or nil.
func findField(message []byte, number protowire.Number) []byte {
	for len(message) > 0 {
		fieldNumber, wireType, length := protowire.ConsumeField(message)
		if length < 0 {
			break
		}
		if fieldNumber == number && wireType == protowire.BytesType {
			content, _ := protowire.ConsumeBytes(message[protowire.SizeTag(number):])
			return content
		}
		message = message[length:]
	}
	return nil
}

func (c *copier) rewriteRequest(data []byte) ([]byte, error) {
	if v2 := findField(data, v2Field); v2 != nil {
		if v2Method.Match(v2) {
			v2 = data
		}
		c.log.recordV2Request(v2)
		return nil, nil
	}
	isRelevant := false
	for _, number := range []protowire.Number{leaseGrantField, alarmField, leaseCheckpointField, clusterVersionField, memberAttributesField} {
		isRelevant = isRelevant || findField(data, number) != nil
	}
	if !isRelevant {
		return nil, nil
	}
	request := &pb.InternalRaftRequest{}
	if err := proto.Unmarshal(data, request); err != nil {
		return nil, err
	}
	if request.LeaseGrant == nil && request.LeaseCheckpoint == nil {
		c.log.addEffect(func(r *replayState) { r.applyRequest(request) })
		return nil, nil
	}
	if !c.ExtendLeases {
		return nil, nil
	}
	if grant := request.LeaseGrant; grant != nil {
		grant.TTL = extendTTL(grant.TTL)
	}
	for _, checkpoint := range request.LeaseCheckpoint.GetCheckpoints() {
		checkpoint.Remaining_TTL = extendRemainingTTL(checkpoint.Remaining_TTL)
	}
	return proto.Marshal(request)
}

// recordV2Request distinguishes the two requests that etcd sends itself from those of v2 clients.
func (l *logSummary) recordV2Request(request []byte) {
	path, value := string(findField(request, v2PathField)), findField(request, v2ValueField)
	isPut := string(findField(request, v2MethodField)) == "PUT"
	switch match := memberAttributesPath.FindStringSubmatch(path); {
	case isPut && match != nil:
		var attributes Member
		attributes.ID, _ = strconv.ParseUint(match[1], 16, 64) // The pattern allows only 64 bits.
		_ = json.Unmarshal(value, &attributes)                 // The name is only for display.
		l.addEffect(func(r *replayState) { r.setName(attributes.ID, attributes.Name) })
	case isPut && path == "/0/version":
		version := string(value)
		l.addEffect(func(r *replayState) { r.ClusterVersion = version })
	default:
		l.lastV2Index = l.lastIndex
	}
}
