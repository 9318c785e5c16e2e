package framework

import (
	"context"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/tlsutil"
	"go.etcd.io/etcd/client/pkg/v3/transport"

	"github.com/etcdconform/etcdconform/framework/internal/links"
	"github.com/etcdconform/etcdconform/framework/settings"
)

// The client faults. They need Config.ClientFaults. Recovering from one removes all client faults of the target members.
var (
	// FaultBlockClients disconnects the clients of the target members. See Cluster.BlockClients.
	FaultBlockClients = &Fault{name: "block clients", injectFunc: blockClients, recoverFunc: healClients}
	// FaultDelayClients adds FaultTarget.Latency to the client traffic of the target members. See Cluster.DelayClients.
	FaultDelayClients = &Fault{name: "delay clients", injectFunc: delayClients, recoverFunc: healClients}
	// FaultDropResponses discards the responses of the target members. See Cluster.DropResponses.
	FaultDropResponses = &Fault{name: "drop responses", injectFunc: dropResponses, recoverFunc: healClients}
)

// BlockClients closes the client connections of m and refuses new ones. The member stays in the cluster.
//
// Like the other client faults, it requires Config.ClientFaults, is effective when it returns, and lasts across
// restarts until Heal. It affects every client of ClientURL and HTTPURL, including Client and Conn. It does not affect
// DirectClient, or methods such as Leader and Status.
func (c *Cluster) BlockClients(ctx context.Context, m *Member) error {
	return FaultBlockClients.Inject(ctx, c, FaultTarget{Members: []*Member{m}})
}

// DelayClients adds latency to each direction of every client connection of m, so a call takes twice that much longer.
// It replaces an earlier latency. A latency above the client's timeouts simulates a link that fails silently. Heal
// delivers the delayed bytes immediately.
func (c *Cluster) DelayClients(ctx context.Context, m *Member, latency time.Duration) error {
	return FaultDelayClients.Inject(ctx, c, FaultTarget{Members: []*Member{m}, Latency: latency})
}

// DropResponses makes m apply its clients' requests, and discards its responses and watch events. New connections,
// pings and flow control still work, so a call fails only at its own deadline, or when Heal closes the connections that
// have lost a response.
func (c *Cluster) DropResponses(ctx context.Context, m *Member) error {
	return FaultDropResponses.Inject(ctx, c, FaultTarget{Members: []*Member{m}})
}

func blockClients(_ context.Context, c *Cluster, target FaultTarget) error {
	return c.injectClientFault("block clients", target, (*links.ClientProxy).Block)
}

func dropResponses(_ context.Context, c *Cluster, target FaultTarget) error {
	return c.injectClientFault("drop responses", target, (*links.ClientProxy).DropResponses)
}

func delayClients(_ context.Context, c *Cluster, target FaultTarget) error {
	latency, err := target.describeLatency()
	if err != nil {
		return err
	}
	return c.injectClientFault("delay clients by "+latency, target, func(proxy *links.ClientProxy) { proxy.Delay(target.Latency, target.Jitter) })
}

func (c *Cluster) injectClientFault(description string, target FaultTarget, inject func(*links.ClientProxy)) error {
	if !c.config.ClientFaults {
		return newUsageError("cannot %s: Config.ClientFaults is not set", description)
	}
	for _, m := range target.Members {
		inject(&m.clientProxy)
		m.emitEvent("fault", description)
	}
	return nil
}

func healClients(ctx context.Context, _ *Cluster, target FaultTarget) error {
	return forEachMember(ctx, target.Members, func(m *Member, _ context.Context) error {
		m.emitEvent("heal", "client faults")
		return m.healClientProxy()
	})
}

func (m *Member) healClientProxy() error {
	if !m.cluster.config.ClientFaults {
		return nil
	}
	defer m.proxiedConn.ResetConnectBackoff()
	if err := m.clientProxy.Heal(); err != nil {
		return markInconclusive(fmt.Errorf("the client proxy of %s: %w", m.Name, err))
	}
	return nil
}

// openClientProxy starts the proxy for a process with the given settings, and changes them so that the process trusts
// the client certificates that the proxy reissues.
func (m *Member) openClientProxy(values settings.Values) (err error) {
	c := m.cluster
	backend := links.Backend{Authority: c.proxyAuthority}
	for public, private := range map[int]int{m.ports.publicClient: m.ports.client, m.ports.publicHTTP: m.ports.http} {
		if public != 0 {
			backend.Routes = append(backend.Routes, links.Route{Public: c.formatLoopbackAddress(public), Private: c.formatLoopbackAddress(private)})
		}
	}
	if c.config.Shape.Client != settings.Plain {
		if backend.TLS, err = buildTLSInfo(values).ServerConfig(); err != nil {
			return err
		}
	}
	if path := values["trusted-ca-file"]; path != "" {
		bundle, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		bundle = fmt.Appendf(bundle, "\n%s", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.proxyAuthority.Certificate.Raw}))
		values["trusted-ca-file"] = filepath.Join(c.Dir(), m.Name+"-trusted-ca.crt")
		if err := os.WriteFile(values["trusted-ca-file"], bundle, 0o600); err != nil {
			return err
		}
	}
	return m.clientProxy.SetBackend(backend)
}

// closeClientListeners makes the proxy refuse connections while the member has no process.
func (m *Member) closeClientListeners() {
	_ = m.clientProxy.SetBackend(links.Backend{}) // Only opening a listener can fail.
}

// buildTLSInfo returns the TLS parameters of the client port. It ignores invalid values, which etcd itself reports.
func buildTLSInfo(values settings.Values) transport.TLSInfo {
	info := transport.TLSInfo{CertFile: values["cert-file"], KeyFile: values["key-file"], TrustedCAFile: values["trusted-ca-file"]}
	info.ClientCertAuth, _ = strconv.ParseBool(values["client-cert-auth"])
	info.MinVersion, _ = tlsutil.GetTLSVersion(values["tls-min-version"])
	info.MaxVersion, _ = tlsutil.GetTLSVersion(values["tls-max-version"])
	if suites := values["cipher-suites"]; suites != "" {
		info.CipherSuites, _ = tlsutil.GetCipherSuites(strings.Split(suites, ","))
	}
	return info
}
