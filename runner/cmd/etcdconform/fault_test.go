//go:build unix

package main

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/grpclog"

	"github.com/etcdconform/etcdconform/framework"
)

// gRPC would log each failed attempt to reach a member that a test has stopped.
func init() { grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard)) }

// upDescription is the line that `up --json` prints.
type upDescription struct {
	Endpoints                  []string
	CACert, Cert, Key, Control string
	Members                    []struct {
		Name, ClientURL string
		PID             int
	}
}

// startJSONCluster runs `up --json`, and directs later `fault` commands to its cluster.
func (u *userEnvironment) startJSONCluster(args ...string) (session *gexec.Session, description upDescription) {
	u.t.Helper()
	session = u.startCommand(program, append([]string{"up", "--json"}, args...)...)
	u.Eventually(session.Err).Should(gbytes.Say("is up"))
	u.Eventually(session.Out).Should(gbytes.Say("\n"))
	u.Expect(json.Unmarshal(session.Out.Contents(), &description)).To(Succeed())
	u.env = append(u.env, "ETCDCONFORM_CONTROL="+description.Control)
	return session, description
}

func (u *userEnvironment) injectFault(command string) (members []string) {
	u.t.Helper()
	return strings.Fields(u.runProgram(0, strings.Fields("fault "+command)...))
}

func (u *userEnvironment) expectUsageErrors(messagesByCommand map[string]string) {
	u.t.Helper()
	for command, message := range messagesByCommand {
		stdout, stderr := u.waitForExit(2, u.startCommand(program, strings.Fields(command)...))
		u.Expect(stderr).To(ContainSubstring(message), command)
		u.Expect(stdout).To(BeEmpty(), command)
	}
}

func TestEachFaultVerbTakesEffect(t *testing.T) {
	u := newUserEnvironment(t)
	session, cluster := u.startJSONCluster("--plaintext")
	u.Expect(cluster).To(And(HaveField("Endpoints", HaveEach(HavePrefix("http://"))), HaveField("CACert", ""), HaveField("Members", HaveLen(3))))
	u.Expect(os.Stat(cluster.Control)).To(HaveField("Mode()", os.ModeSocket|0o600))
	u.Expect(os.Stat(filepath.Dir(cluster.Control))).To(HaveField("Mode()", os.ModeDir|0o700))
	address := strings.TrimPrefix(cluster.Members[0].ClientURL, "http://")
	conn := must(framework.Dial(address, nil))
	defer conn.Close()
	put := func(timeout time.Duration) error {
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		defer cancel()
		_, err := pb.NewKVClient(conn).Put(ctx, &pb.PutRequest{Key: []byte("key")}, grpc.WaitForReady(true))
		return err
	}

	for _, test := range []struct {
		inject, recover string
		isRefused       bool
	}{
		{"kill m0", "start m0", true}, {"stop m0", "start", true}, {"power-off m0", "start", true},
		{"pause m0", "resume", false}, {"isolate m0", "heal m0", false},
		{"block-clients m0", "heal", true}, {"delay-clients m0 --latency 1h", "heal m0", false}, {"drop-responses m0 m0", "heal", false},
	} {
		if test.inject == "power-off m0" && framework.FaultPowerLoss.CheckAvailable(nil) != nil {
			continue
		}
		u.Expect(u.injectFault(test.inject)).To(Equal([]string{"m0"}), test.inject)
		u.Expect(put(500*time.Millisecond)).NotTo(Succeed(), test.inject)
		if probe, err := net.Dial("tcp", address); test.isRefused {
			u.Expect(err).To(MatchError(syscall.ECONNREFUSED), test.inject)
		} else {
			u.Expect(err).NotTo(HaveOccurred(), test.inject)
			probe.Close()
		}
		u.injectFault(test.recover)
		u.Eventually(put).WithArguments(3*time.Second).Should(Succeed(), test.recover)
	}
	u.Expect(syscall.Kill(cluster.Members[0].PID, 0)).To(MatchError(syscall.ESRCH))
	u.Expect(syscall.Kill(cluster.Members[1].PID, 0)).To(Succeed())

	u.injectFault("kill m0 m1")
	u.injectFault("pause m2")
	u.expectUsageErrors(map[string]string{
		"fault kill":        "kill needs a member: choose m0, m1, m2 or leader",
		"fault kill m2 m3":  `unknown member "m3"`,
		"fault kill m0":     "cannot kill m0: it is not running; `fault start` starts it",
		"fault start m2":    "cannot start m2: it is paused; `fault resume` continues it",
		"fault kill leader": "the cluster has no leader",
	})
	_, stderr := u.waitForExit(0, u.startCommand(program, "fault", "start", "m0"))
	u.Expect(stderr).To(ContainSubstring("only when it reaches a quorum"))
	u.injectFault("start m1")
	u.Eventually(put).WithArguments(3 * time.Second).Should(Succeed())

	u.waitForExit(0, session.Terminate())
	u.Expect(os.ReadDir(u.tempDirectory)).To(BeEmpty())
	u.expectUsageErrors(map[string]string{"fault heal": "its `up` must be running"})
}

func TestFaultExplainsWhatItCannotDo(t *testing.T) {
	u := newUserEnvironment(t)
	u.expectUsageErrors(map[string]string{
		"fault":                               "the usage is",
		"fault explode m0":                    `unknown verb "explode": choose kill, stop`,
		"fault kill m0":                       "ETCDCONFORM_CONTROL is not set",
		"fault kill m0 --latency 1s":          "--latency applies only to delay-clients",
		"fault delay-clients m0 --latency 0s": "--latency must be positive",
	})
	session, _ := u.startJSONCluster("--members", "1", "--direct")
	u.expectUsageErrors(map[string]string{
		"fault isolate m0":       "cannot isolate the only member",
		"fault block-clients m0": "was started with --direct",
		"fault start leader":     "cannot start m0: it is running",
	})
	u.waitForExit(0, session.Interrupt())
}

func TestPythonExample(t *testing.T) {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip(err)
	}
	u := newUserEnvironment(t)
	u.env = append(u.env, "PATH="+filepath.Dir(program)+":"+os.Getenv("PATH"))
	stdout, _ := u.waitForExit(0, u.startCommand("python3", must(filepath.Abs("../../../docs/examples/faults.py"))))
	u.Expect(splitLines(stdout)).To(HaveExactElements(HavePrefix("killed the leader"), HavePrefix("blocked the clients"), HavePrefix("a put timed out")))
	u.Expect(os.ReadDir(u.tempDirectory)).To(BeEmpty())
}
