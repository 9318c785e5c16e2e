//go:build unix

package main

import (
	"encoding/json"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/pki"
)

func TestUpExportsAClusterThatEndpointsCanJudge(t *testing.T) {
	u := newUserEnvironment(t)
	u.writeFile("a b's/keep", "", 0o600)
	u.env = append(u.env, "TMPDIR="+u.joinPath("a b's"))
	session, exports := u.startCluster()
	u.Expect(splitLines(exports)).To(And(HaveLen(5), HaveEach(MatchRegexp("^export (ETCDCTL_[A-Z]+|ETCDCONFORM_CONTROL)="))))
	u.Expect(strings.Count(splitLines(exports)[0], "https://")).To(Equal(3))

	judge := func(code int, certificate string, args ...string) (stdout, stderr string) {
		script := exports + `exec "$0" "$@" --endpoints "$ETCDCTL_ENDPOINTS" --cacert "$ETCDCTL_CACERT" ` + certificate
		return u.waitForExit(code, u.startCommand("sh", slices.Concat([]string{"-c", script, program}, args)...))
	}
	const certificate = `--cert "$ETCDCTL_CERT" --key "$ETCDCTL_KEY"`
	stdout, _ := judge(0, certificate, buildRunArgs(1, clientSideSpecFlag)...)
	u.Expect(stdout).To(MatchRegexp(`PASS: 1 passed, 1 skipped .* on the store at https://.*only what a client can see`))
	stdout, _ = judge(3, certificate, buildRunArgs(1)...)
	u.Expect(stdout).To(ContainSubstring("No spec passed"))
	_, stderr := judge(2, "", "run")
	u.Expect(stderr).To(ContainSubstring("client certificate"))

	u.waitForExit(0, session.Interrupt())
	u.Expect(os.ReadDir(u.joinPath("a b's"))).To(HaveLen(1))
}

func TestUpEndsWhenAMemberDies(t *testing.T) {
	u := newUserEnvironment(t)
	etcd := splitLines(u.runProgram(0, "fetch", "embedded"))[0]
	session, _ := u.startCluster("--members", "1", "--etcd", u.writeFakeEtcd("wrapper", "echo $$ > '"+u.joinPath("pid")+"'; exec '"+etcd+`' "$@"`))
	u.waitForExit(0, u.startCommand("sh", "-c", `kill -KILL "$(cat pid)"`))
	_, stderr := u.waitForExit(1, session)
	u.Expect(stderr).To(ContainSubstring("killed"))
	u.Expect(os.ReadDir(u.tempDirectory)).To(BeEmpty())
}

func TestUpRunsACommandAndExitsWithItsCode(t *testing.T) {
	u := newUserEnvironment(t)
	u.env = append(u.env, "ETCDCTL_CERT=inherited")
	runScript := func(code int, script string) string {
		return u.runProgram(code, "up", "--members", "1", "--plaintext", "--", "sh", "-c", script, program)
	}
	u.Expect(runScript(7, `echo "$ETCDCTL_ENDPOINTS ${ETCDCTL_CERT-unset}"; "$0" fault kill leader; exit 7`)).To(MatchRegexp(`^http://\S+ unset\nm0\n$`))
	runScript(128+int(syscall.SIGKILL), `kill -KILL $$`)
	u.runProgram(127, "up", "--", "./missing")
	u.writeFile("data", "", 0o600)
	u.runProgram(126, "up", "--", "./data")
	u.expectUsageErrors(map[string]string{
		"up pytest":              "the usage is",
		"up pytest -- -x":        "the usage is",
		"up --":                  "must be followed by a command",
		"up --client-port 0":     "--client-port must be from 1 to 65535",
		"up --start-timeout 0s":  "--start-timeout must be positive",
		"fetch 3.6 --tool other": "--tool must be etcdctl or etcdutl",
	})
	u.Expect(os.ReadDir(u.tempDirectory)).To(BeEmpty())
}

func TestUpFailsIfAMemberDiesUnderASuccessfulCommand(t *testing.T) {
	u := newUserEnvironment(t)
	session := u.startCommand(program, "up", "--json", "--members", "1", "--", "sh", "-c", `while "$0" fault heal >/dev/null; do sleep 0.2; done`, program)
	u.Eventually(session.Out).Should(gbytes.Say("\n"))
	var cluster upDescription
	u.Expect(json.Unmarshal(session.Out.Contents(), &cluster)).To(Succeed())
	u.Expect(syscall.Kill(cluster.Members[0].PID, syscall.SIGKILL)).To(Succeed())
	_, stderr := u.waitForExit(1, session)
	u.Expect(stderr).To(ContainSubstring("the cluster has failed"))
}

func TestUpServesLocalhostOnTheClientPort(t *testing.T) {
	u := newUserEnvironment(t)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	u.expectUsageErrors(map[string]string{"up --client-port " + port: "the client port " + port + " is not available"})
	listener.Close()

	session, cluster := u.startJSONCluster("--members", "2", "--client-port", port)
	u.Expect(cluster.Endpoints[0]).To(Equal("https://127.0.0.1:" + port))
	config := must(pki.Files{CA: cluster.CACert, Cert: cluster.Cert, Key: cluster.Key}.LoadClientTLSConfig())
	config.ServerName = "localhost"
	conn := must(framework.Dial(cluster.Endpoints[0], config))
	defer conn.Close()
	u.Expect(pb.NewClusterClient(conn).MemberList(t.Context(), &pb.MemberListRequest{})).
		To(HaveField("Members", ContainElement(HaveField("ClientURLs", cluster.Endpoints[:1]))))
	u.waitForExit(0, session.Interrupt())
}

func TestFetchPrintsThePathOfATool(t *testing.T) {
	u := newUserEnvironment(t)
	etcd := u.writeFakeEtcd("etcd", "")
	u.writeFile("etcdctl", "#!/bin/sh\necho 'etcdctl version: 3.7.5'\n", 0o700)
	u.Expect(splitLines(u.runProgram(0, "fetch", etcd, "--tool", "etcdctl"))).To(HaveExactElements(HaveSuffix("/etcdctl")))
	stdout, _ := u.waitForExit(0, u.startCommand(splitLines(u.runProgram(0, "fetch", "embedded", "--tool", "etcdutl"))[0], "version"))
	u.Expect(stdout).To(HavePrefix("etcdutl version"))
}

func TestMemberEnvReachesTheProbeAndTheMembers(t *testing.T) {
	u := newUserEnvironment(t)
	etcd := splitLines(u.runProgram(0, "fetch", "embedded"))[0]
	u.writeFile("wrapper", "#!/bin/sh\n"+`[ "$ETCD_UNSUPPORTED_ARCH" = arm ] || { echo "ETCD_UNSUPPORTED_ARCH is not set"; exit 1; }; exec '`+etcd+`' "$@"`, 0o700)
	u.expectUsageErrors(map[string]string{"up --etcd ./wrapper": "pass it with --member-env ETCD_UNSUPPORTED_ARCH="})
	u.runProgram(0, "up", "--etcd", "./wrapper", "--members", "1", "--member-env", "ETCD_UNSUPPORTED_ARCH=arm", "--", "true")
	u.runProgram(0, "run", clientSideSpecFlag, "--etcd", "./wrapper", "--member-env", "ETCD_UNSUPPORTED_ARCH=arm")
}
