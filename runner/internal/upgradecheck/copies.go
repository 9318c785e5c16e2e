package upgradecheck

import (
	"context"
	"fmt"
	"slices"

	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	"github.com/etcdconform/etcdconform/runner/internal/datacopy"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// abortOnError ends the spec as inconclusive, for an error that says nothing about the upgrade.
func abortOnError(err error) {
	if err != nil {
		env.AbortAsInconclusive(err.Error())
	}
}

func (f *fixture) sampleKeys(databasePath string) {
	const rangeBytes = 1 << 20
	var err error
	f.rangeBounds, err = datacopy.SampleKeys(databasePath, rangeBytes)
	abortOnError(err)
}

// mapToUnreachableURLs gives each URL a distinct loopback address with port 0, where nothing can listen.
func mapToUnreachableURLs(urls []string) map[string]string {
	replacements := map[string]string{}
	for i, url := range urls {
		replacements[url] = fmt.Sprintf("https://127.%d.%d.%d:0", 1+i>>16, i>>8&0xff, i&0xff)
	}
	return replacements
}

func (f *fixture) copyDirectories(ctx context.Context, config framework.Config) {
	var storedURLs []string
	for _, member := range f.plan.Members {
		storedURLs = append(storedURLs, member.State.PeerURLs...)
	}
	// A new member can get the port of a stored loopback URL by chance.
	for f.Cluster == nil || slices.ContainsFunc(f.Members(), func(m *framework.Member) bool { return slices.Contains(storedURLs, m.PeerURL()) }) {
		f.createCluster(ctx, config)
	}
	replacements := mapToUnreachableURLs(storedURLs)
	for i, member := range f.plan.Members {
		if len(member.Member.PeerURLs) == 0 {
			env.AbortAsInconclusive(fmt.Sprintf("the data has no peer URL for member %x", member.Member.ID))
		}
		replacements[member.Member.PeerURLs[0]] = f.Member(i).PeerURL()
	}
	for i, member := range f.plan.Members {
		_, err := datacopy.Copy(ctx, datacopy.Directory{Data: member.Path}, f.Member(i).DataDir,
			datacopy.Rewrite{PeerURLs: replacements, MemberID: member.Member.ID, ExtendLeases: true})
		abortOnError(err)
		if member.Member.IsLearner {
			f.Member(i).MarkAsLearner()
		}
	}
	f.sampleKeys(datacopy.Directory{Data: findNewestLog(f.plan.Members).Path}.DatabasePath())
}

func (f *fixture) startCopies(ctx context.Context) {
	for _, m := range f.Members() {
		Expect(m.Launch(ctx)).To(Succeed())
	}
	f.disarmAlarms(ctx)
	for _, m := range f.Members() {
		Expect(m.AwaitReady(ctx)).To(Succeed())
	}
	var expected []datacopy.Member
	listed := f.listMembers(ctx, Must(f.Leader(ctx)))
	for _, member := range f.plan.Members {
		running, _ := datacopy.FindMember(listed, member.Member.ID)
		member.Member.PeerURLs = running.PeerURLs
		expected = append(expected, member.Member)
	}
	Expect(compareMembers("unlike its raft log, the cluster lists", expected, listed)).To(Succeed())
}

// disarmAlarms must precede any read, because a CORRUPT alarm rejects reads too. Another spec reports the alarms.
func (f *fixture) disarmAlarms(ctx context.Context) {
	client := pb.NewMaintenanceClient(f.Voters()[0].Conn())
	for _, alarm := range callMember(ctx, f, client.Alarm, &pb.AlarmRequest{Action: pb.AlarmRequest_GET}).Alarms {
		callMember(ctx, f, client.Alarm, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: alarm.MemberID, Alarm: alarm.Alarm})
	}
}

func (f *fixture) restoreUserSnapshot(ctx context.Context, config framework.Config) {
	f.createCluster(ctx, config)
	var storedURLs []string
	for _, member := range f.plan.Snapshot.Database.Members {
		storedURLs = append(storedURLs, member.PeerURLs...)
	}
	// The restore of etcd 3.4 keeps the snapshot's member records beside the new ones.
	replacements := mapToUnreachableURLs(storedURLs)
	for _, m := range f.Members() {
		replacements[m.PeerURL()] = m.PeerURL()
	}
	Expect(f.Restore(ctx, framework.Restore{
		Snapshot: f.plan.Snapshot.Path, Tool: f.plan.Stages[0].Etcdutl.Binary,
		BeforeStart: func(m *framework.Member) error {
			abortOnError(datacopy.RewriteDatabase(datacopy.Directory{Data: m.DataDir}.DatabasePath(), datacopy.Rewrite{PeerURLs: replacements, ExtendLeases: true, DeleteAlarms: true}))
			return nil
		},
	})).To(Succeed())
	f.sampleKeys(f.plan.Snapshot.Path)
}
