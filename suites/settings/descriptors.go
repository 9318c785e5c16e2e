package settings

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strings"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// reservedDescriptorCount is the number of file descriptors that a member does not use for client connections.
const reservedDescriptorCount = 150

const lowLimitMessage = "file descriptor limit of etcd process is too low"

func registerDescriptorSpecs() {
	Describe("A member", func() {
		It("reserves 150 file descriptors of its limit, and refuses to start if none is left for clients", ID("settings.descriptors.reserved"), func(ctx SpecContext) {
			// The margin is for files that the member opens and closes in the background.
			const connectionLimit, connectionCount, margin = 40, 100, 15
			env.SkipInContainers("a container does not inherit the limits of this process")
			if runtime.GOOS != "linux" {
				env.Skip(env.SkipTarget, "etcd reads its limit on file descriptors only on Linux")
			}
			s := newServers(ctx, fromFlags, framework.Config{Shape: settings.Shape{Client: settings.Plain}, Settings: omitSettings("log-level")})[0]
			// The spec sets the limit, so neither error is a failure of the machine.
			s.IgnoreHostError(syscall.EMFILE)
			s.IgnoreHostError(errors.New(lowLimitMessage))
			Expect(limitDescriptors(reservedDescriptorCount + connectionLimit)).To(Succeed())
			s.start(ctx, nil)
			s.writeRevisions(ctx, 1)
			countDescriptors := func() int { return len(Must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.PID())))) }
			initialCount := countDescriptors()

			l := listener{server: s, flag: "listen-client-urls", scheme: "http", address: strings.TrimPrefix(s.ClientURL(), "http://")}
			var connections []net.Conn
			for range connectionCount {
				connections = append(connections, Must(l.dial(ctx)))
			}
			Eventually(ctx, countDescriptors).Should(BeNumerically(">", initialCount+connectionLimit-margin), "the open descriptors of %s, which had %d", s, initialCount)
			Must(pb.NewMaintenanceClient(s.Conn()).Defragment(ctx, &pb.DefragmentRequest{}))
			s.writeRevisions(ctx, 1)
			Expect(countDescriptors()).To(BeNumerically("<", initialCount+connectionLimit+margin), "the open descriptors of %s with %d idle connections, and %d without", s, connectionCount, initialCount)
			for _, conn := range connections {
				Expect(conn.Close()).To(Succeed())
			}
			Expect(l.readKey(ctx)).To(Succeed(), "a call on a new connection to %s after the others were closed", s)

			Expect(limitDescriptors(reservedDescriptorCount)).To(Succeed())
			Expect(s.checkRefusal(ctx, nil, lowLimitMessage)).To(Succeed())
		})
	})
}
