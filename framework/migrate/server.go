package migrate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/snapshot"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
)

// ReadyKey is the key that the tool writes to check that etcd serves. Its value is the running version.
const ReadyKey = "etcd_version"

// privateServer is a member that listens on a plaintext client port that its clients do not know.
type privateServer struct {
	*framework.Member

	cluster *framework.Cluster
	url     string
	conn    *grpc.ClientConn
}

// runOnPrivatePorts starts every member on binary, waits until each acknowledges a write, calls whileRunning if it is
// not nil, and stops the members. If parent is not empty, each member's data directory is parent/NAME.
func runOnPrivatePorts(ctx context.Context, c *framework.Cluster, binary binaries.Binary, parent string, whileRunning func(first *privateServer) error) (err error) {
	var servers []*privateServer
	defer func() {
		for _, s := range servers {
			// Kill ends a member that did not exit on SIGTERM.
			err = errors.Join(err, s.Stop(ctx), s.Kill(), s.conn.Close())
		}
	}()
	for _, m := range c.Members() {
		s, err := startPrivateServer(ctx, c, m, binary, parent)
		if err != nil {
			return err
		}
		servers = append(servers, s)
	}
	for _, s := range servers {
		if err := s.awaitReady(ctx); err != nil {
			return err
		}
	}
	if whileRunning == nil {
		return nil
	}
	return whileRunning(servers[0])
}

func startPrivateServer(ctx context.Context, c *framework.Cluster, m *framework.Member, binary binaries.Binary, parent string) (*privateServer, error) {
	port, err := c.LeasePort()
	if err != nil {
		return nil, err
	}
	s := &privateServer{Member: m, cluster: c, url: "http://" + net.JoinHostPort("127.0.0.1", strconv.Itoa(port))}
	private := settings.Values{"listen-client-urls": s.url, "advertise-client-urls": s.url, "listen-client-http-urls": framework.Omit}
	if parent != "" {
		private["data-dir"] = filepath.Join(parent, m.Name)
	}
	if s.conn, err = framework.Dial(s.url, nil); err != nil {
		return nil, err
	}
	defer func(own settings.Values, binary binaries.Binary) { m.Settings, m.Binary = own, binary }(m.Settings, m.Binary)
	m.Settings, _ = m.Settings.MergeOverrides(private)
	m.Binary = binary
	if err := m.Spawn(ctx); err != nil {
		return nil, errors.Join(err, s.conn.Close())
	}
	return s, nil
}

// awaitWhileRunning is Cluster.Await that also fails, with the *framework.Exit, when any member exits.
func (s *privateServer) awaitWhileRunning(ctx context.Context, goal string, check func(context.Context) error) error {
	return s.cluster.Await(ctx, s.String()+" to "+goal, func(ctx context.Context) error {
		for _, m := range s.cluster.Members() {
			if m.Running() {
				continue
			}
			if exit, err := m.AwaitExit(ctx); err == nil {
				return framework.NewPermanentError(exit)
			}
		}
		return check(ctx)
	})
}

// awaitReady waits for an acknowledged write, and then for the cluster version of the member's minor. Without the
// second wait, a step could end before it has upgraded the data.
func (s *privateServer) awaitReady(ctx context.Context) error {
	err := s.awaitWhileRunning(ctx, "take a write", func(ctx context.Context) error {
		_, err := pb.NewKVClient(s.conn).Put(ctx, &pb.PutRequest{Key: []byte(ReadyKey), Value: []byte(s.Version().String())})
		return err
	})
	if err != nil {
		return err
	}
	return s.awaitWhileRunning(ctx, "raise the cluster version", func(ctx context.Context) error {
		versions, err := s.getVersions(ctx)
		if err == nil && !strings.HasPrefix(versions.Cluster, s.Version().MajorMinor()+".") {
			return fmt.Errorf("it reports %q", versions.Cluster)
		}
		return err
	})
}

func (s *privateServer) getVersions(ctx context.Context) (getVersions framework.Versions, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url+"/version", nil)
	if err != nil {
		return getVersions, err
	}
	response, err := s.HTTP().Do(request)
	if err != nil {
		return getVersions, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(response.Body).Decode(&getVersions)
	return getVersions, err
}

// lowerStorageVersion enables a downgrade to target. It decides by the reported storage version, because a request
// whose response was lost makes the next request fail.
func (s *privateServer) lowerStorageVersion(ctx context.Context, target binaries.Version) error {
	downgradeErr := errors.New("the downgrade was not requested")
	return s.awaitWhileRunning(ctx, "lower its storage version to "+target.MajorMinor(), func(ctx context.Context) error {
		if downgradeErr != nil {
			_, downgradeErr = pb.NewMaintenanceClient(s.conn).Downgrade(ctx, &pb.DowngradeRequest{Action: pb.DowngradeRequest_ENABLE, Version: target.MajorMinor()})
		}
		versions, err := s.getVersions(ctx)
		if err == nil && !strings.HasPrefix(versions.Storage, target.MajorMinor()+".") {
			return errors.Join(fmt.Errorf("it reports %q", versions.Storage), downgradeErr)
		}
		return err
	})
}

func (s *privateServer) saveSnapshot(ctx context.Context, path string) error {
	_, err := snapshot.SaveWithVersion(ctx, zap.NewNop(), clientv3.Config{Endpoints: []string{s.url}, Logger: zap.NewNop()}, path)
	if err != nil {
		return fmt.Errorf("saving a snapshot of %s: %w", s.Member, err)
	}
	return nil
}
