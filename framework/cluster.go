package framework

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework/internal/links"
	"github.com/etcdconform/etcdconform/framework/internal/ports"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/internal/scratch"
)

// Cluster is a set of members, with their ports, certificates and temporary directory.
type Cluster struct {
	// PKI holds the generated certificates. It is nil if Config.Issuer is set.
	PKI *pki.Layout

	config   Config
	dir      *scratch.Dir
	launcher ProcessLauncher
	// supportsProxies is set if members can send their peer traffic through the proxies of network.
	supportsProxies bool
	network         links.Network
	token           string
	client          *clientv3.Client
	// proxyAuthority signs the certificates with which the client proxies connect. It is nil without Config.ClientFaults.
	proxyAuthority *pki.Authority
	isAuthEnabled  atomic.Bool
	rootLogin      rootLogin
	// failed is cancelled by the first call of recordFailure.
	failed     context.Context
	markFailed context.CancelFunc

	mu       sync.Mutex
	members  []*Member // All prepared members, including removed ones.
	runs     []*processRun
	leader   *Member // The last observed leader, for leader events.
	failures []error
	cleanups []func()
	closed   bool
}

// RemoveStaleDirectories removes the directories of clusters whose owning process was killed. New also calls it.
func RemoveStaleDirectories() { scratch.RemoveStaleDirectories() }

// Start bootstraps a cluster and waits until every member serves. ctx bounds the start, not the lifetime of the
// cluster. If the start fails, all processes and files are removed.
func Start(ctx context.Context, config Config) (*Cluster, error) {
	c, err := New(ctx, config)
	if err != nil {
		return nil, err
	}
	if err := c.StartAll(ctx); err != nil {
		_ = c.Close() // Its failures are added here, without those that err already reports.
		for _, failure := range c.failures {
			if !errors.Is(err, failure) {
				err = errors.Join(err, failure)
			}
		}
		return nil, err
	}
	return c, nil
}

// New creates a cluster without starting any member, so that members can be reconfigured first or started individually.
func New(ctx context.Context, config Config) (*Cluster, error) {
	config, err := config.applyDefaults()
	if err != nil {
		return nil, err
	}
	RemoveStaleDirectories()
	c := &Cluster{config: config, token: rand.Text(), supportsProxies: FaultCut.CheckAvailable(config.Runtime) == nil}
	c.failed, c.markFailed = context.WithCancel(context.Background())
	if c.dir, err = scratch.New(); err != nil {
		return nil, markInconclusive(err)
	}
	if err := c.initialize(ctx); err != nil {
		return nil, errors.Join(markInconclusive(err), c.Close())
	}
	return c, nil
}

func (c *Cluster) initialize(ctx context.Context) (err error) {
	c.launcher = localLauncher{c.Dir()}
	if c.config.Runtime != nil {
		launcher, err := c.config.Runtime.Open(ctx, c.Dir())
		if err != nil {
			return err
		}
		c.launcher = launcher
	}
	if c.config.Issuer == nil {
		if c.PKI, err = pki.NewLayout(filepath.Join(c.Dir(), "pki"), c.config.buildPKIOptions()); err != nil {
			return err
		}
		c.config.Issuer = c.PKI
	}
	if c.config.ClientFaults {
		if c.proxyAuthority, err = pki.NewAuthority(pki.Request{CommonName: "etcdconform-client-proxy"}); err != nil {
			return err
		}
	}
	for range c.config.Members {
		m, err := c.Prepare()
		if err != nil {
			return err
		}
		m.role, m.isInitialMember = voter, true
	}
	c.client, err = c.newRootClient(nil)
	return err
}

// Config returns the cluster's configuration, with defaults applied.
func (c *Cluster) Config() Config { return c.config }

// Dir returns a temporary directory that members can access. Close removes it.
func (c *Cluster) Dir() string { return c.dir.Path }

// resolvePath resolves a path in a member's settings against Dir, which is the members' working directory. An empty path
// stays empty.
func (c *Cluster) resolvePath(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(c.Dir(), path)
}

// Members lists the voters and learners in order of creation, including those that are not running.
func (c *Cluster) Members() []*Member {
	return c.filterMembers(func(m *Member) bool { return m.role != nonMember })
}

// Member returns Members()[index]. It panics if index is out of range.
func (c *Cluster) Member(index int) *Member {
	members := c.Members()
	if index < 0 || index >= len(members) {
		panic(fmt.Sprintf("framework: Member(%d) of a cluster with %d members; Config.Members sets their number, and indexes start at 0", index, len(members)))
	}
	return members[index]
}

// Voters lists the voting members, including those that are not running.
func (c *Cluster) Voters() []*Member {
	return c.filterMembers(func(m *Member) bool { return m.role == voter })
}

// Running lists the members whose process is running and not paused.
func (c *Cluster) Running() []*Member {
	return slices.DeleteFunc(c.Members(), func(m *Member) bool { return !m.Running() })
}

func (c *Cluster) filterMembers(predicate func(*Member) bool) []*Member {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.members), func(m *Member) bool { return !predicate(m) })
}

// listPreparedMembers lists all members that Prepare has created, including removed ones.
func (c *Cluster) listPreparedMembers() []*Member {
	return c.filterMembers(func(*Member) bool { return true })
}

// Endpoints lists the voters' client URLs.
func (c *Cluster) Endpoints() []string {
	var endpoints []string
	for _, m := range c.Voters() {
		endpoints = append(endpoints, m.ClientURL())
	}
	return endpoints
}

// Failed returns a channel that is closed once Err returns an error.
func (c *Cluster) Failed() <-chan struct{} { return c.failed.Done() }

// Err returns the errors.Join of every unexpected exit and every crash that a process has logged, or nil. Each exit
// wraps an *Exit. An error that the machine caused matches ErrCannotJudge, and the others may not.
func (c *Cluster) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return errors.Join(c.failures...)
}

func (c *Cluster) recordFailure(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failures = append(c.failures, err)
	c.markFailed()
}

// LeasePort reserves a port on the cluster's host until Close.
func (c *Cluster) LeasePort() (int, error) {
	lease, err := ports.AcquireLease(c.config.loopbackIP())
	if err != nil {
		return 0, markInconclusive(err)
	}
	c.addCleanup(lease.Release)
	return lease.Port, nil
}

func (c *Cluster) formatLoopbackAddress(port int) string {
	return formatAddress(c.config.loopbackIP(), port)
}

// addCleanup registers cleanup for Close, or calls it if the cluster is already closed.
func (c *Cluster) addCleanup(cleanup func()) {
	c.mu.Lock()
	closed := c.closed
	c.cleanups = append(c.cleanups, cleanup)
	c.mu.Unlock()
	if closed {
		cleanup()
	}
}

// KillAll sends SIGKILL to all members and waits for them to exit. Unsynced writes stay in the page cache, so it does
// not simulate a power failure.
func (c *Cluster) KillAll() error {
	var runs []*processRun
	for _, m := range c.filterMembers(func(m *Member) bool { return m.run != nil }) {
		runs = append(runs, m.currentRun())
	}
	return killRuns(runs...)
}

// Close kills all processes and removes all files. Its error includes Err. It may be called more than once.
func (c *Cluster) Close() error {
	c.mu.Lock()
	closed, runs, cleanups := c.closed, c.runs, c.cleanups
	c.closed = true
	c.mu.Unlock()
	if closed {
		return c.Err()
	}
	err := killRuns(runs...)
	c.network.Close()
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
	return errors.Join(c.Err(), markInconclusive(errors.Join(err, c.launcher.Close(), c.dir.Remove())))
}

func (c *Cluster) emitEvent(event Event) {
	if c.config.Observe != nil {
		event.Time = time.Now()
		c.config.Observe(event)
	}
}
