package upgradecheck

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/shirou/gopsutil/v4/disk"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/runner/internal/datacopy"
)

const (
	// preallocatedBytes is the space that a member takes for its current WAL segment and its next one.
	preallocatedBytes = 128 << 20
	// concurrentBytes bounds the data of all clusters that run at once, so that memory does not grow with their number.
	concurrentBytes = 512 << 20
)

func formatBytes(size int64) string { return humanize.IBytes(uint64(size)) }

// LoadDirectories copies the directories of stopped members into p.Directory, and sets p.Members. A member whose
// directory is not given gets that of the member with the most recent log. An error means that the input is unusable.
func (p *Plan) LoadDirectories(ctx context.Context, directories []datacopy.Directory, printProgress func(string)) error {
	var sizes []int64
	var totalBytes int64
	for _, directory := range directories {
		size, err := directory.MeasureSize()
		if err != nil {
			return fmt.Errorf("--data %s: %w", directory.Data, err)
		}
		sizes, totalBytes = append(sizes, size), totalBytes+size
	}
	p.MemberBytes = slices.Max(sizes)
	if err := p.reserveDisk(totalBytes, len(directories)); err != nil {
		return err
	}
	var given []MemberCopy
	for i, directory := range directories {
		printProgress(fmt.Sprintf("Copying %s (%s)", directory.Data, formatBytes(sizes[i])))
		member := MemberCopy{Original: directory.Data, Path: filepath.Join(p.Directory, fmt.Sprint("data-", i))}
		var err error
		if member.State, err = datacopy.Copy(ctx, directory, member.Path, datacopy.Rewrite{}); err == nil {
			err = checkSameCluster(member, given)
		}
		if err != nil {
			return fmt.Errorf("--data %s: %w", directory.Data, err)
		}
		given = append(given, member)
	}
	if err := p.assignMembers(given); err != nil {
		return err
	}
	// The copies have no preallocated WAL space, so their size is more exact.
	p.MemberBytes = 0
	for _, member := range given {
		size, err := datacopy.Directory{Data: member.Path}.MeasureSize()
		if err != nil {
			return err
		}
		p.MemberBytes = max(p.MemberBytes, size)
	}
	return p.reserveDisk(0, len(p.Members))
}

func checkSameCluster(member MemberCopy, others []MemberCopy) error {
	for _, other := range others {
		if member.State.ClusterID != other.State.ClusterID {
			return fmt.Errorf("the members are of different clusters: this one belongs to cluster %x, and %s to cluster %x",
				member.State.ClusterID, other.Original, other.State.ClusterID)
		}
		if member.State.MemberID == other.State.MemberID {
			return fmt.Errorf("it belongs to the same member, %x, as %s: give each member's directory once", member.State.MemberID, other.Original)
		}
	}
	return nil
}

// findNewestLog returns the member whose log raft would prefer in an election.
func findNewestLog(members []MemberCopy) MemberCopy {
	return slices.MaxFunc(members, func(a, b MemberCopy) int {
		return cmp.Or(cmp.Compare(a.State.LastTerm, b.State.LastTerm), cmp.Compare(a.State.LastIndex, b.State.LastIndex))
	})
}

func (p *Plan) assignMembers(given []MemberCopy) error {
	newest := findNewestLog(given)
	for _, member := range given {
		if err := p.checkDataVersion(member.State.ClusterVersion); err != nil {
			return fmt.Errorf("--data %s: %w", member.Original, err)
		}
		if _, isMember := datacopy.FindMember(newest.State.Members, member.State.MemberID); !isMember {
			return fmt.Errorf("--data %s: according to the raft log of %s, member %x was removed or has not joined the cluster yet",
				member.Original, newest.Original, member.State.MemberID)
		}
	}
	if count := len(newest.State.Members); count > framework.MaxMembers {
		return fmt.Errorf("--data: the cluster has %d members, and at most %d can be checked; use --snapshot", count, framework.MaxMembers)
	}
	for _, record := range newest.State.Members {
		member := MemberCopy{Path: newest.Path, State: newest.State}
		if index := slices.IndexFunc(given, func(m MemberCopy) bool { return m.State.MemberID == record.ID }); index >= 0 {
			member = given[index]
		}
		member.Member = record
		p.Members = append(p.Members, member)
	}
	// The copies are named m0, m1 and so on, which is easiest to follow in the order of the real names.
	slices.SortStableFunc(p.Members, func(a, b MemberCopy) int { return cmp.Compare(a.Member.Name, b.Member.Name) })
	return nil
}

// LoadSnapshot copies a snapshot into p.Directory, and sets p.Snapshot. An error means that the input is unusable.
func (p *Plan) LoadSnapshot(ctx context.Context, path string, printProgress func(string)) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("--snapshot %s: %w", path, err)
		}
	}()
	if p.MemberBytes, err = datacopy.MeasureSnapshot(path); err != nil {
		return err
	}
	if err := p.reserveDisk(p.MemberBytes, 1); err != nil {
		return err
	}
	printProgress(fmt.Sprintf("Copying %s (%s)", path, formatBytes(p.MemberBytes)))
	snapshot := &SnapshotCopy{Original: path, Path: filepath.Join(p.Directory, "snapshot.db")}
	if snapshot.Database, err = datacopy.CopySnapshot(ctx, path, snapshot.Path); err != nil {
		return err
	}
	if err := p.checkDataVersion(snapshot.Database.ClusterVersion); err != nil {
		return err
	}
	if tool := p.Stages[0].Etcdutl; tool.Binary.IsZero() {
		return fmt.Errorf("it cannot be restored: %s", tool.FetchError)
	}
	p.Snapshot = snapshot
	return p.reserveDisk(0, p.countMembers())
}

// checkDataVersion accepts 3.0, which a new cluster has until all its members have reported their versions.
func (p *Plan) checkDataVersion(clusterVersion string) error {
	if clusterVersion == "" || strings.HasPrefix(clusterVersion, "3.0.") {
		return nil
	}
	version, err := binaries.ParseVersion(clusterVersion)
	if err != nil {
		return fmt.Errorf("its cluster version: %w", err)
	}
	if minor := version.MajorMinor(); minor != p.from().Version.MajorMinor() {
		return fmt.Errorf("it is data of another version: its cluster version is %[1]s, but --from is etcd %[2]s; pass the %[1]s release that wrote it",
			minor, p.from().Version)
	}
	return nil
}

// reserveDisk checks that copyBytes and one cluster fit on the disk, and sets p.MaxClusters.
func (p *Plan) reserveDisk(copyBytes int64, memberCount int) error {
	usage, err := disk.Usage(p.Directory)
	if err != nil {
		return fmt.Errorf("measuring the free disk space in %s: %w", os.TempDir(), err)
	}
	// Beside its members, a cluster holds one snapshot.
	dataBytes := int64(memberCount+1) * p.MemberBytes
	clusterBytes, freeBytes := dataBytes+int64(memberCount)*preallocatedBytes, int64(usage.Free)
	if copyBytes+clusterBytes > freeBytes {
		return fmt.Errorf("too little disk space: the copies need at least %s more in %s, which has %s free; set TMPDIR to a directory with more space",
			formatBytes(copyBytes+clusterBytes), os.TempDir(), formatBytes(freeBytes))
	}
	p.MaxClusters = int(max(1, min(freeBytes/clusterBytes, concurrentBytes/max(dataBytes, 1))))
	return nil
}
