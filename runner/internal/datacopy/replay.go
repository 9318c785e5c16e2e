package datacopy

import (
	"cmp"
	"maps"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
)

// logSummary is what a WAL says about the cluster. It grows only with restarts, snapshots, alarms and membership changes.
type logSummary struct {
	memberID, clusterID              uint64
	lastTerm, lastIndex, commitIndex uint64
	// lastV2Index is the index of the last request of a v2 client.
	lastV2Index uint64
	snapshots   []raftSnapshot
	effects     []entryEffect
	hasTornTail bool
}

// entryEffect is the change that one entry makes to a State.
type entryEffect struct {
	index uint64
	apply func(*replayState)
}

// appendEntry discards the effects of the entries that a new leader has overwritten.
func (l *logSummary) appendEntry(term, index uint64) {
	if index <= l.lastIndex {
		l.effects = slices.DeleteFunc(l.effects, func(effect entryEffect) bool { return effect.index >= index })
	}
	l.lastTerm, l.lastIndex = term, index
}

// addEffect records the effect of the last entry.
func (l *logSummary) addEffect(apply func(*replayState)) {
	l.effects = append(l.effects, entryEffect{l.lastIndex, apply})
}

// findNewestSnapshot returns the snapshot that etcd starts from: the last one that is known to be committed.
func (l *logSummary) findNewestSnapshot() (newest raftSnapshot) {
	for _, snapshot := range l.snapshots {
		if snapshot.index <= l.commitIndex && snapshot.index >= newest.index {
			newest = snapshot
		}
	}
	return newest
}

// replayState is a State while the entries after a snapshot are applied to it.
type replayState struct {
	State
	database Database
	members  map[uint64]*Member
	// isInDatabase is set if the database has applied the current entry.
	isInDatabase bool
}

// replay derives the State. Roles come from raft's configuration, because those in the database can be wrong.
func (l *logSummary) replay(base raftSnapshot, database Database) State {
	r := replayState{database: database, members: map[uint64]*Member{}, State: State{
		MemberID: l.memberID, ClusterID: l.clusterID, LastTerm: max(l.lastTerm, base.term), LastIndex: max(l.lastIndex, base.index),
		ClusterVersion: database.ClusterVersion, Alarms: database.Alarms, DatabaseBytes: database.Bytes,
		V2Nodes: base.v2Nodes, HasV2Requests: l.lastV2Index > base.index,
	}}
	for _, id := range slices.Concat(base.confState.GetVoters(), base.confState.GetLearners()) {
		member, isInV2Store := base.members[id]
		if !isInV2Store {
			member, _ = FindMember(database.Members, id)
		}
		member.ID, member.IsLearner = id, slices.Contains(base.confState.GetLearners(), id)
		r.members[id] = &member
	}
	for _, effect := range l.effects {
		if effect.index > base.index {
			r.isInDatabase = effect.index <= database.ConsistentIndex
			effect.apply(&r)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(r.members)) {
		member := *r.members[id]
		stored, _ := FindMember(database.Members, id)
		member.Name = cmp.Or(member.Name, stored.Name)
		r.Members = append(r.Members, member)
	}
	return r.State
}

// FindMember returns the member with this ID.
func FindMember(members []Member, id uint64) (Member, bool) {
	if index := slices.IndexFunc(members, func(m Member) bool { return m.ID == id }); index >= 0 {
		return members[index], true
	}
	return Member{}, false
}

// applyConfChange ignores a change that etcd rejects. Such changes stay in the log.
func (r *replayState) applyConfChange(changeType raftpb.ConfChangeType, change Member, isPromotion bool) {
	member := r.members[change.ID]
	switch {
	case changeType == raftpb.ConfChangeRemoveNode:
		delete(r.members, change.ID)
	case member != nil && isPromotion:
		member.IsLearner = false
	case member != nil && changeType == raftpb.ConfChangeUpdateNode && !r.hasDuplicateURL(change):
		member.PeerURLs = change.PeerURLs
	case member == nil && !isPromotion && changeType != raftpb.ConfChangeUpdateNode && r.isAdditionAccepted(change):
		r.members[change.ID] = &change
	}
}

func (r *replayState) isAdditionAccepted(member Member) bool {
	_, isStored := FindMember(r.database.Members, member.ID)
	isRemoved := slices.Contains(r.database.RemovedIDs, member.ID)
	if r.isInDatabase {
		return isStored || isRemoved
	}
	return !isRemoved && !r.hasDuplicateURL(member)
}

func (r *replayState) hasDuplicateURL(member Member) bool {
	for _, other := range r.members {
		if other.ID != member.ID && slices.ContainsFunc(other.PeerURLs, func(url string) bool { return slices.Contains(member.PeerURLs, url) }) {
			return true
		}
	}
	return false
}

func (r *replayState) setName(id uint64, name string) {
	if member := r.members[id]; member != nil {
		member.Name = name
	}
}

func (r *replayState) applyRequest(request *pb.InternalRaftRequest) {
	attributes := request.ClusterMemberAttrSet
	r.setName(attributes.GetMember_ID(), attributes.GetMemberAttributes().GetName())
	r.ClusterVersion = cmp.Or(request.ClusterVersionSet.GetVer(), r.ClusterVersion)
	if change := request.Alarm; change.GetAction() != pb.AlarmRequest_GET && !r.isInDatabase {
		alarm := Alarm{change.MemberID, change.Alarm}
		r.Alarms = slices.DeleteFunc(r.Alarms, func(other Alarm) bool { return other == alarm })
		if change.Action == pb.AlarmRequest_ACTIVATE {
			r.Alarms = append(r.Alarms, alarm)
		}
	}
}
