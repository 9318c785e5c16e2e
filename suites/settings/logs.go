package settings

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/internal/process"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const (
	// readyMessage is logged at the level info, for each client listener.
	readyMessage = "serving client traffic"
	// slowApplyMessage and slowCallMessage are the warnings about slow requests.
	slowApplyMessage, slowCallMessage = "apply request took too long", "request stats"
)

var logLevels = []string{"debug", "info", "warn", "error"}

func registerLogSpecs() {
	Describe("A member", func() {
		It("logs the entries of --log-level and above, from info by default", ID("settings.logs.level"), func(ctx SpecContext) {
			for src, levels := range map[source][]string{fromFlags: append([]string{""}, logLevels...), fromFile: {"", "warn"}} {
				s := newServer(ctx, src, "log-level")
				s.baseValues["auth-token"] = "simple" // It causes a warning.
				for _, level := range levels {
					values, expected := settings.Values{"log-outputs": s.getPath(level + "log")}, []string{"info", "warn"}
					if level != "" {
						values["log-level"], expected = level, logLevels[slices.Index(logLevels, level):len(logLevels)-1]
					}
					s.start(ctx, values)
					s.writeRevisions(ctx, 1)
					Expect(s.Kill()).To(Succeed())
					// An error need not occur, and is allowed at every level.
					Expect(slices.DeleteFunc(listLogLevels(readLog(values["log-outputs"])), func(level string) bool { return level == "error" })).
						To(ConsistOf(expected), "the levels below error in the log of %s", s)
				}
			}
		})

		It("appends its log to each file of --log-outputs, and writes to no other output", ID("settings.logs.files"), func(ctx SpecContext) {
			for _, src := range flagsAndFile {
				s := newServer(ctx, src, "log-level")
				first, second := s.getPath("first"), s.getPath("second")
				s.start(ctx, settings.Values{"log-outputs": first + ",stderr," + second})
				StopGracefully(ctx, s)
				for _, log := range []string{readLog(first), readLog(second), s.getLatestOutput()} {
					Expect(strings.Contains(log, readyMessage)).To(BeTrue(), "whether each output of %s has %q", s, readyMessage)
				}
				earlierLog := readLog(first)
				s.start(ctx, settings.Values{"log-outputs": first})
				StopGracefully(ctx, s)
				addedLog, isAppended := strings.CutPrefix(readLog(first), earlierLog)
				Expect(isAppended && strings.Contains(addedLog, readyMessage)).To(BeTrue(), "whether %s has appended to its earlier log", s)
				Expect(s.getLatestOutput()).NotTo(ContainSubstring(readyMessage), "the standard output and error of %s", s)
			}
		})

		It("logs to standard error by default, and to standard output if --log-outputs says so", ID("settings.logs.standard-streams"), func(ctx SpecContext) {
			env.SkipInContainers("the standard streams of a container are read together")
			const message = "--heartbeat-interval must be >0"
			s := newServer(ctx, fromFlags, "log-level")
			for output, isOnStdout := range map[string]bool{"default": false, "stderr": false, "stdout": true} {
				// An invalid setting makes the member log one error and exit.
				s.configure(settings.Values{"log-outputs": output, "heartbeat-interval": "0"})
				var stdout, stderr strings.Builder
				ctx, cancel := context.WithTimeout(ctx, s.cluster.Config().Patience())
				DeferCleanup(cancel)
				command := s.Binary.Command(ctx, s.EffectiveSettings().Flags()...)
				command.Stdout, command.Stderr = &stdout, &stderr
				Expect(process.Run(ctx, command)).NotTo(Succeed())
				Expect(strings.Contains(stdout.String(), message)).To(Equal(isOnStdout), "whether %s logs to standard output", s)
				Expect(strings.Contains(stderr.String(), message)).To(Equal(!isOnStdout), "whether %s logs to standard error", s)
			}
		})

		It("logs JSON by default, and columns under --log-format=console", ID("settings.logs.format"), ReleaseOnly, func(ctx SpecContext) {
			env.RequireSettings(settings.Values{"log-format": "console"})
			for _, src := range flagsAndFile {
				s := newServer(ctx, src, "log-level")
				for pattern, values := range map[string]settings.Values{
					`(?m)^\{"level":"info",.*"msg":"` + readyMessage: {"log-outputs": s.getPath("json.log")},
					`(?m)^\S+\tinfo\t\S+\t` + readyMessage:           {"log-outputs": s.getPath("console.log"), "log-format": "console"},
				} {
					s.start(ctx, values)
					StopGracefully(ctx, s)
					Expect(readLog(values["log-outputs"])).To(MatchRegexp(pattern), "the log of %s", s)
				}
			}
		})

		It("rotates its log by --log-rotation-config-json only under --enable-log-rotation, and loses no entry", ID("settings.logs.rotation"), ReleaseOnly, func(ctx SpecContext) {
			const sizeLimit, backupCount, entryCount = 1 << 20, 2, 36
			values := settings.Values{"log-rotation-config-json": fmt.Sprintf(`{"maxsize": 1, "maxbackups": %d}`, backupCount), "warning-apply-duration": "1ns"}
			env.RequireSettings(values)
			env.SkipInContainers("the working directory of a container is not shared")
			for index, src := range flagsAndFile {
				s := newServer(ctx, src, "log-level", "warning-unary-request-duration")
				s.baseValues = values
				if src == fromFlags {
					s.start(ctx, settings.Values{"log-outputs": s.getPath("unrotated")})
					s.logNumberedEntries(ctx, entryCount/3)
					Expect(len(readLog(s.getPath("unrotated")))).To(BeNumerically(">", sizeLimit), "the size of the log of %s", s)
				}
				// etcd handles absolute and relative paths separately.
				s.start(ctx, settings.Values{"enable-log-rotation": "true", "log-outputs": []string{s.getPath("log"), s.Name + ".log"}[index]})
				s.logNumberedEntries(ctx, entryCount)
				listBackups := func() ([]string, error) { return filepath.Glob(filepath.Join(s.cluster.Dir(), s.Name+"-*.log")) }
				Eventually(ctx, listBackups).Should(HaveLen(backupCount), "the rotated logs of %s", s)
				var numbers []string
				for _, path := range append(Must(listBackups()), s.getPath("log")) {
					log := readLog(path)
					Expect(len(log)).To(BeNumerically("<=", sizeLimit), "the size of %s, a log of %s", path, s)
					numbers = append(numbers, entryNumberPattern.FindAllString(log, -1)...)
				}
				numbers = slices.Compact(numbers)
				Expect(len(numbers)).To(BeNumerically(">", backupCount), "the number of entries in the logs of %s", s)
				for position, number := range numbers {
					Expect(number).To(Equal(formatEntryNumber(entryCount-len(numbers)+position)), "an entry among %s in the logs of %s", numbers, s)
				}
				Expect(s.Stop(ctx)).To(Succeed(), "stopping %s", s)
			}
		})

		It("combines a rotated file with a standard stream, and needs no file for two streams", ID("settings.logs.rotation-with-streams"), func(ctx SpecContext) {
			s := newServer(ctx, fromFlags, "log-level")
			s.baseValues["enable-log-rotation"] = "true"
			env.RequireSettings(s.baseValues)
			for _, outputs := range []string{"stderr," + s.getPath("log"), "stdout,stderr"} {
				s.start(ctx, settings.Values{"log-outputs": outputs})
				StopGracefully(ctx, s)
				Expect(s.getLatestOutput()).To(ContainSubstring(readyMessage), "the standard output and error of %s", s)
			}
			Expect(readLog(s.getPath("log"))).To(ContainSubstring(readyMessage), "the rotated log of %s", s.Member)
		})

		DescribeTable("warns of a request only if it takes longer than",
			func(ctx SpecContext, setting, otherSetting, message string) {
				env.RequireSettings(settings.Values{setting: "1h"})
				for _, src := range listSourcesForRenamedSettings() {
					s := newServer(ctx, src, "log-level", setting, otherSetting)
					for duration, expectedCount := range map[string]int{"1ns": 3, "1h": 0} {
						s.start(ctx, settings.Values{setting: duration})
						key := "slow-" + duration
						s.put(ctx, key+"-put", "")
						Must(s.Client().Get(ctx, key+"-range"))
						Must(s.Client().Txn(ctx).Then(clientv3.OpGet(key + "-txn")).Commit())
						StopGracefully(ctx, s)
						warnings := regexp.MustCompile(`"level":"warn".*"msg":"`+message+`".*`+key).FindAllString(s.getLatestOutput(), -1)
						Expect(warnings).To(HaveLen(expectedCount), "the warnings of %s about a put, a range and a transaction", s)
					}
				}
			},
			Entry("--warning-apply-duration to apply", ID("settings.logs.slow-apply"), "warning-apply-duration", "warning-unary-request-duration", slowApplyMessage),
			Entry("--warning-unary-request-duration in all", ID("settings.logs.slow-call"), ReleaseOnly, "warning-unary-request-duration", "warning-apply-duration", slowCallMessage),
		)
	})
}

func readLog(path string) string {
	GinkgoHelper()
	return string(Must(os.ReadFile(path)))
}

// listLogLevels returns the distinct levels in a JSON log. It ignores a last line that is incomplete.
func listLogLevels(log string) (levels []string) {
	GinkgoHelper()
	for line := range strings.Lines(log[:strings.LastIndex(log, "\n")+1]) {
		var entry struct{ Level string }
		Expect(json.Unmarshal([]byte(line), &entry)).To(Succeed(), "decoding the log line %q", line)
		levels = append(levels, entry.Level)
	}
	slices.Sort(levels)
	return slices.Compact(levels)
}

var entryNumberPattern = regexp.MustCompile(`entry-\d{3}`)

func formatEntryNumber(number int) string { return fmt.Sprintf("entry-%03d", number) }

// logNumberedEntries makes a member that warns of every request log count numbered entries of 100 KiB.
func (s *server) logNumberedEntries(ctx context.Context, count int) {
	GinkgoHelper()
	for number := range count {
		Must(s.Client().Get(ctx, formatEntryNumber(number)+strings.Repeat("x", 100<<10), clientv3.WithSerializable()))
	}
}
