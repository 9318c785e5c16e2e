package recovery

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerAlarmSpecs() {
	It("Alarms of two types are raised, listed and disarmed independently", ID("recovery.alarms.independent"), func(ctx SpecContext) {
		const noSpace, corrupt, all = pb.AlarmType_NOSPACE, pb.AlarmType_CORRUPT, pb.AlarmType_NONE
		const raise, disarm, list = pb.AlarmRequest_ACTIVATE, pb.AlarmRequest_DEACTIVATE, pb.AlarmRequest_GET
		m := env.StartCluster(ctx, WithMinimumLimits(framework.Config{})).Member(0)
		type alarmTypes = []pb.AlarmType
		for index, step := range []struct {
			action   pb.AlarmRequest_AlarmAction
			alarm    pb.AlarmType
			expected alarmTypes
			// putErr is the error of a put after the step.
			putErr error
		}{
			{raise, all, nil, nil},
			{disarm, noSpace, nil, nil},
			{raise, noSpace, alarmTypes{noSpace}, rpctypes.ErrNoSpace},
			{raise, noSpace, alarmTypes{noSpace}, rpctypes.ErrNoSpace},
			{list, corrupt, nil, rpctypes.ErrNoSpace},
			{disarm, corrupt, nil, rpctypes.ErrNoSpace},
			{raise, corrupt, alarmTypes{corrupt}, rpctypes.ErrCorrupt},
			{list, noSpace, alarmTypes{noSpace}, rpctypes.ErrCorrupt},
			{list, all, alarmTypes{noSpace, corrupt}, rpctypes.ErrCorrupt},
			{disarm, corrupt, alarmTypes{corrupt}, rpctypes.ErrNoSpace},
			{disarm, noSpace, alarmTypes{noSpace}, nil},
			{list, all, nil, nil},
		} {
			By(fmt.Sprintf("step %d: %s %s", index+1, step.action, step.alarm))
			var actual alarmTypes
			for _, alarm := range Must(pb.NewMaintenanceClient(m.Conn()).Alarm(ctx, &pb.AlarmRequest{Action: step.action, Alarm: step.alarm, MemberID: m.ID()})).Alarms {
				Expect(alarm.MemberID).To(Equal(m.ID()), "the member of an alarm")
				actual = append(actual, alarm.Alarm)
			}
			Expect(actual).To(ConsistOf(step.expected), "the alarms in the response")
			if _, err := m.Client().Put(ctx, "k", "v"); step.putErr == nil {
				Expect(err).To(Succeed())
			} else if err == nil && step.action == disarm && len(step.expected) > 0 {
				env.RecordFinding(NewViolation(otherAlarmLiftedCode, fmt.Errorf("%s accepted a put under one alarm after another was disarmed", m)))
			} else {
				Expect(err).To(FailWith(step.putErr))
			}
		}
	})

	It("The NOSPACE alarm is raised by the keys and values of a put, or of the larger branch of a transaction", ID("recovery.alarms.request-cost"), func(ctx SpecContext) {
		// Two parts fit in the quota beside a new database, and three do not.
		const quota, partBytes = 1 << 20, 350 << 10
		c := env.StartCluster(ctx, WithMinimumLimits(framework.Config{Settings: settings.Values{
			"quota-backend-bytes": strconv.Itoa(quota), "max-request-bytes": strconv.Itoa(2 * quota),
		}}))
		m, part := c.Member(0), strings.Repeat("x", partBytes)
		type ops = []clientv3.Op
		first, second, third := clientv3.OpPut("a", part), clientv3.OpPut("b", part), clientv3.OpPut("c"+part, "")
		// A transaction does not execute its failure branch, so the database does not grow.
		newFailureBranch := func(branch ...clientv3.Op) clientv3.Op { return clientv3.OpTxn(nil, nil, branch) }
		for _, test := range []struct {
			description string
			request     clientv3.Op
			isRefused   bool
		}{
			{"a put with one part in its key and two in its value", clientv3.OpPut(part, part+part), true},
			{"two parts in the failure branch", newFailureBranch(first, second), false},
			{"three parts in the failure branch", newFailureBranch(first, second, third), true},
			{"three parts in the success branch", clientv3.OpTxn(nil, ops{first, second, third}, ops{first}), true},
			{"three parts, of which two are nested", newFailureBranch(first, clientv3.OpTxn(nil, ops{second, third}, nil)), true},
			{"two parts in each branch", newFailureBranch(clientv3.OpTxn(nil, ops{first, second}, ops{second, third})), false},
			{"three parts in deletions and reads", newFailureBranch(clientv3.OpDelete(part+part), clientv3.OpGet(part)), false},
		} {
			By("sending " + test.description)
			err := RetryOnTransientError(ctx, c, func(ctx context.Context) error { return GetError(m.Client().Do(ctx, test.request)) })
			if !test.isRefused {
				Expect(err).To(Succeed())
				Expect(ListAlarms(ctx, m)).To(BeEmpty())
				continue
			}
			Expect(err).To(FailWith(rpctypes.ErrNoSpace))
			Expect(ListAlarms(ctx, m)).To(ConsistOf(fmt.Sprintf("NOSPACE on %x", m.ID())))
			Must(m.Client().AlarmDisarm(ctx, &clientv3.AlarmMember{}))
		}
		expectInService(ctx, c, Contents{Revision: 1}, m)
	})
}
