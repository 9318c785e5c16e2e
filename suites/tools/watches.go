package tools

import (
	"encoding/json"
	"fmt"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerWatchSpecs() {
	It("watch prints the events of its keys from its revision on, and fails if that is compacted", ID("tools.watch.events"), func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		writeSampleKeys(ctx, m)
		previous := readKey(ctx, m, "k/b")
		// Each output ends with the event of this later put, so an unexpected event cannot follow the comparison.
		marker := joinLines("PUT", "k/b", "live")
		expected := map[*command]string{
			ctl.startCommand("watch k/b --rev=6"):                                                                    joinLines("PUT", "k/b", "0", "PUT", "k/b", "1") + marker,
			ctl.startCommand("watch k/ --prefix --rev=9"):                                                            joinLines("PUT", "k/c", "2", "DELETE", "k/gone", "", "PUT", "k/b", "1") + marker,
			ctl.startCommand("watch j k/c --rev=9"):                                                                  joinLines("PUT", "j", "before", "PUT", "k/b", "1") + marker,
			ctl.startCommand("watch k/b --prev-kv --rev=14"):                                                         joinLines("PUT", "k/b", "1", "k/b", "live"),
			ctl.withVariables("ETCDCTL_WATCH_KEY=k/a", "ETCDCTL_WATCH_RANGE_END=k/c").startCommand("watch --rev=14"): marker,
		}
		const line = "watch k/b --prev-kv --rev=14"
		inJSON, inFields := ctl.withFormat("json").startCommand(line), ctl.withFormat("fields").startCommand(line)
		putKey(ctx, m, "k/b", "live")
		for watch, output := range expected {
			watch.awaitOutput(Equal(output))
		}
		current := readKey(ctx, m, "k/b")
		fields := slices.Concat([]field{newField("Type", mvccpb.PUT)}, listKeyFields("Prev", previous), listKeyFields("", current))
		inFields.awaitOutput(WithTransform(func(output string) []field { return selectFields(output, fields) }, Equal(fields)))
		var response struct{ Events []*mvccpb.Event }
		Expect(json.Unmarshal([]byte(inJSON.awaitOutput(HaveSuffix("\n"))), &response)).To(Succeed())
		Expect(response.Events).To(HaveExactElements(And(HaveField("Kv.String()", current.String()), HaveField("PrevKv.String()", previous.String()))))

		Must(m.Client().Compact(ctx, 9))
		ctl.expectFailure(rpctypes.ErrCompacted.Error(), "watch k/b --rev=8")
		ctl.expectFailure("mutually exclusive", "watch j l --prefix")
	})

	It("watch runs a command for each event, with the event in its environment", ID("tools.watch.command"), func(ctx SpecContext) {
		shell := findShell()
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		revision := putKey(ctx, m, "key", "a value")
		watch := ctl.startCommand("watch key --rev=2 --", shell, "-c", `echo "$ETCD_WATCH_REVISION $ETCD_WATCH_EVENT_TYPE $ETCD_WATCH_KEY $ETCD_WATCH_VALUE"`)
		first := joinLines("PUT", "key", "a value", fmt.Sprint(revision, ` "PUT" "key" "a value"`))
		watch.awaitOutput(Equal(first))
		Must(m.Client().Delete(ctx, "key"))
		watch.awaitOutput(Equal(first + joinLines("DELETE", "key", "", fmt.Sprint(revision+1, ` "DELETE" "key" ""`))))
		ctl.expectFailure("exit status 3", "watch key --rev=2 --", shell, "-c", "exit 3")
	})

	It("watch takes requests from its input, and reports progress when asked", ID("tools.watch.interactive"), func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		putKey(ctx, m, "a/1", "first")
		watch := ctl.startCommand("watch --interactive")
		watch.writeLine("unknown")
		watch.writeLine("watch a/ --prefix --rev=2")
		output := watch.awaitOutput(Equal(joinLines("PUT", "a/1", "first")))
		putKey(ctx, m, "b1", "ignored")
		watch.writeLine(fmt.Sprint("watch b --rev=", readRevision(ctx, m)))
		revision := putKey(ctx, m, "b", "second")
		watch.awaitOutput(Equal(output + joinLines("PUT", "b", "second")))
		Eventually(ctx, func() string {
			watch.writeLine("progress") // A member ignores the request while a watch catches up.
			return watch.stdout.String()
		}).Should(ContainSubstring(fmt.Sprintln("progress notify:", revision)))
	})

	It("watch reports periodic progress only with --progress-notify", ID("tools.watch.progress"), ReleaseOnly, func(ctx SpecContext) {
		interval := settings.Values{"watch-progress-notify-interval": "100ms"}
		env.SkipUnlessSupported(fixtures.WatchProgressFlag)
		ctl, m := startWithEtcdctl(ctx, framework.Config{Settings: interval})
		putKey(ctx, m, "key", "first")
		quiet := ctl.startCommand("watch key --rev=2")
		output := quiet.awaitOutput(Equal(joinLines("PUT", "key", "first")))
		ctl.startCommand("watch key --progress-notify").awaitOutput(HavePrefix(joinLines("progress notify: 2", "progress notify: 2")))
		putKey(ctx, m, "key", "marker")
		quiet.awaitOutput(Equal(output + joinLines("PUT", "key", "marker")))
	})
}
