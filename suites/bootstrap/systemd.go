package bootstrap

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"runtime"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerSystemdSpecs() {
	Describe("Under systemd, a member", func() {
		It("reports that it is ready once it has a quorum, and not before", ID("bootstrap.systemd.readiness"), func(ctx SpecContext) {
			env.SkipInContainers("a container cannot reach the notification socket")
			if runtime.GOOS != "linux" {
				env.Skip(env.SkipPlatform, "systemd and abstract sockets exist only on Linux")
			}
			c := env.NewCluster(ctx, withInfoLogging(framework.Config{Members: 2}))
			m := c.Member(0)
			address := &net.UnixAddr{Net: "unixgram", Name: "@etcdconform-" + rand.Text()}
			socket := Must(net.ListenUnixgram(address.Net, address))
			defer socket.Close()
			notifications := make(chan string, 16)
			go func() {
				buffer := make([]byte, 4096)
				for size, err := socket.Read(buffer); err == nil; size, err = socket.Read(buffer) {
					notifications <- string(buffer[:size])
				}
			}()
			m.Invocation = &framework.Invocation{Args: m.EffectiveSettings().Flags(), Env: []string{"NOTIFY_SOCKET=" + address.Name}}

			for _, start := range []string{"first start", "restart"} {
				By("the " + start + " of one of two members")
				logOffset := len(m.Logs())
				Expect(m.Launch(ctx)).To(Succeed())
				Expect(c.Await(ctx, m.String()+" to start an election", func(context.Context) error {
					if !strings.Contains(m.Logs()[logOffset:], "is starting a new election") {
						return errors.New("its log has none")
					}
					return nil
				})).To(Succeed())
				Expect(notifications).NotTo(Receive(ContainSubstring("READY=1")), "%s reported readiness without a quorum", m)

				Expect(c.Member(1).Start(ctx)).To(Succeed())
				Eventually(ctx, notifications).Should(Receive(ContainSubstring("READY=1")), "the notification of %s after its %s", m, start)
				Expect(m.AwaitReady(ctx)).To(Succeed())
				Expect(c.KillAll()).To(Succeed())
			}
		})
	})
}
