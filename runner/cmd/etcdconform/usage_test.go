//go:build unix

package main

import (
	"encoding/json"
	"net"
	"os"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

func TestUnusableInputIsExit2WithOneMessage(t *testing.T) {
	u := newUserEnvironment(t)
	u.writeFile("plain", "text", 0o600)
	u.writeFile("not-etcd", "#!/bin/sh\necho hello\n", 0o700)
	u.writeFile("theirs/report.json", `{"schema": 1}`, 0o600)
	u.writeFile("newer.json", `{"schema": 2}`, 0o600)
	u.writeFile("waivers.yaml", "schema: 1\nwaivers: [{spec: a, failure: b}]", 0o600)
	closed, err := net.Listen("tcp", "127.0.0.1:0")
	u.Expect(err).NotTo(HaveOccurred())
	closed.Close()
	endpoints := "run --endpoints http://" + closed.Addr().String()

	for command, cause := range map[string]string{
		"frobnicate":                        "unknown command",
		"cache frobnicate":                  "unknown command",
		"completion frobnicate":             "unknown command",
		"run --frobnicate":                  "unknown flag",
		"run ./etcd":                        "wrong arguments",
		"run --etcd ./absent":               "absent",
		"run --etcd ./\x1b[2J":              `\x1b[2J`,
		"run --etcd ./plain":                "not executable",
		"run --etcd ./not-etcd":             "not-etcd",
		"run --etcd 3.6.999":                "3.6.999",
		"run --etcd 9.9":                    "no pinned patch",
		"run --from ./absent":               "--from",
		"run --to ./absent":                 "--to",
		"run --from=":                       "--from is empty",
		"run --from embedded":               "the same binary as --etcd",
		"run --to embedded":                 "the same binary as --etcd",
		"run --etcd=":                       "--etcd is empty",
		"run --profile=":                    "--profile is empty",
		"run --suite=":                      "--suite is empty",
		"run --suite=watch,":                "--suite is empty",
		"run --spec=":                       "--spec is empty",
		"run --label-filter=":               "--label-filter is empty",
		"run --config=":                     "--config is empty",
		"run --mirror=":                     "--mirror is empty",
		"run --skip nothing.*":              "matches no spec",
		"run --origin nowhere":              "unknown origin",
		"run --suite wach":                  `unknown suite "wach"`,
		"run --profile fast":                `unknown profile "fast"`,
		"run --spec nothing.*":              "no spec",
		"run --label-filter (":              "label filter",
		"run --label-filter nothing":        "matches no spec",
		"run --shard 4/3":                   "I/N",
		"run --profile smoke --shard 1/999": "would be empty",
		"run --jobs 0":                      "--jobs",
		"run --repeat 0":                    "--repeat",
		"run --seed -1":                     "--seed",
		"run --waivers absent.yaml":         "absent.yaml",
		"run --waivers waivers.yaml":        `"reason" is missing`,
		"run --out theirs":                  "report.json was not written by etcdconform",
		"run --out plain/inside":            "not a directory",
		"run --out=":                        "--out is empty",
		"run --endpoints=":                  "--endpoints is empty",
		"run --disposable":                  "--disposable needs --endpoints",
		endpoints:                           "connection refused",
		endpoints + " --etcd 3.6":           "cannot go with --endpoints",
		endpoints + " --cert plain":         "--cert and --key go together",
		endpoints + " --cacert plain":       "is not https",
		"run --profile smoke --spec chaos.links.silent-peer": "does in the conformance profile",
		"run --duration 0s":                         "--duration must be",
		"run --duration 1m --repeat 2":              "cannot go with --repeat",
		"run --rerun-failed absent":                 "absent",
		"run --keep-cluster":                        "needs one spec",
		"defects --etcd ./etcd":                     "not an etcd version",
		"defects --etcd 3.6 --to 3.5":               "is older than",
		"bisect 3.7.5 3.7.0 --spec watch.start.now": "must be older",
		"bisect 3.7.0 3.7.5 --spec watch.*":         "bisect needs one",
		"list --suite wach":                         "unknown suite",
		"up --members 0":                            "from 1 to 9",
		"up --etcd ./absent":                        "absent",
		"fetch":                                     "fetch SOURCE",
		"fetch ./absent":                            "absent",
		"compare plain":                             "compare OLD NEW",
		"compare plain plain":                       "not an etcdconform report",
		"compare newer.json newer.json":             "schema 2 is newer",
		"merge absent --out merged":                 "absent",
		"merge theirs --out theirs/.":               "one of the shards",
	} {
		stdout, stderr := u.waitForExit(2, u.startCommand(program, strings.Fields(command)...))
		u.Expect(stdout).To(BeEmpty(), command)
		u.Expect(splitLines(stderr)).To(HaveExactElements(And(HavePrefix("etcdconform: "), ContainSubstring(cause))), command)
		u.Expect(u.joinPath(defaultOut)).NotTo(BeAnExistingFile(), command)
	}
	u.Expect(u.readFile("theirs/report.json")).To(Equal(`{"schema": 1}`))
}

func TestAnUnwritableOutIsRefusedBeforeAnythingRuns(t *testing.T) {
	if os.Geteuid() == 0 {
		t.Skip("root can write anywhere")
	}
	u := newUserEnvironment(t)
	u.Expect(os.Mkdir(u.joinPath("sealed"), 0o500)).To(Succeed())
	stdout, stderr := u.waitForExit(2, u.startCommand(program, "run", "--out", "sealed"))
	u.Expect(stdout).To(BeEmpty())
	u.Expect(stderr).To(ContainSubstring("cannot write there"))
}

func TestEveryCommandHasAnExample(t *testing.T) {
	u := newUserEnvironment(t)
	for _, command := range []string{"", "run", "list", "up", "fetch", "compare", "merge", "cache list", "cache prune", "version"} {
		u.Expect(u.runProgram(0, strings.Fields(command+" --help")...)).To(ContainSubstring("Examples:\n"), command)
	}
	u.Expect(u.runProgram(0, "completion", "bash")).To(ContainSubstring("__start_etcdconform"))
	u.Expect(u.runProgram(0, "__complete", "run", "--profile", "")).To(ContainSubstring("smoke\n"))
}

func TestListGivesTheSameSpecsAsTextAndAsJSON(t *testing.T) {
	u := newUserEnvironment(t)
	var specs []struct{ ID, Suite, Guarantee string }
	u.Expect(json.Unmarshal([]byte(u.runProgram(0, "list", "--suite", "bootstrap", "--json")), &specs)).To(Succeed())
	listed := splitLines(u.runProgram(0, "list", "--suite", "bootstrap"))
	u.Expect(listed).To(HaveLen(len(specs)))
	for i, spec := range specs {
		u.Expect(strings.Fields(listed[i])).To(Equal(strings.Fields(spec.ID + " bootstrap " + spec.Guarantee)))
	}
}

func TestFetchPrintsOnlyAPathThatIsEtcdAndTheCacheKnowsIt(t *testing.T) {
	u := newUserEnvironment(t)
	path := strings.TrimSuffix(u.runProgram(0, "fetch", "embedded", "--cache", "other"), "\n")
	versionOutput, _ := u.waitForExit(0, u.startCommand(path, "--version"))
	version := strings.TrimPrefix(splitLines(versionOutput)[0], "etcd Version: ")
	u.Expect(u.runProgram(0, "version")).To(ContainSubstring("embedded etcd " + version + "\n"))

	u.Expect(u.runProgram(0, "cache", "list", "--json")).To(MatchJSON("[]"), "the flag outweighs the variable")
	u.Expect(u.runProgram(0, "cache", "prune", "--cache", "other", "--older-than", "1h")).To(HavePrefix("0 removed"))
	u.Expect(u.runProgram(0, "cache", "prune", "--cache", "other")).To(HavePrefix(version))
	u.Expect(path).NotTo(BeAnExistingFile())
}
