package kubeadm

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/internal/staticpod"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/framework/settings/configfile"
)

// resolveConfigPath returns the path that represents /etc/kubernetes/name on the node.
func (n *Node) resolveConfigPath(name string) string {
	return filepath.Join(n.plane.Cluster.Dir(), n.Name, name)
}

// ManifestPath is the path of the node's static Pod manifest.
func (n *Node) ManifestPath() string {
	return filepath.Join(n.resolveConfigPath("manifests"), "etcd.yaml")
}

// Pod is the Pod that the kubelet last loaded from the manifest.
func (n *Node) Pod() Pod { return n.podsByHash[n.loadedHash] }

// buildPod starts from kubeadm's flags and applies the cluster's and the node's settings, translated to binary's
// version. It then applies verbatim without translation.
func (n *Node) buildPod(binary binaries.Binary, bootstrap bootstrapSpec, verbatim settings.Values) Pod {
	config := n.plane.Cluster.Config()
	getPort := func(url string) string { return url[strings.LastIndex(url, ":")+1:] }
	flags := buildDefaultFlags(machineSpec{
		Name: n.Name, DataDir: n.DataDir, Address: config.Host, Server: n.ServerFiles, Peer: n.PeerFiles,
		ClientPort: getPort(n.ClientURL()), PeerPort: getPort(n.PeerURL()), MetricsPort: getPort(n.MetricsURL()),
	}, bootstrap)
	if config.Shape.HTTPListener {
		flags["listen-client-http-urls"] = n.HTTPURL()
	}
	for _, extraArgs := range []settings.Values{config.Settings, n.Settings} {
		flags, _ = flags.MergeOverrides(extraArgs)
	}
	flags, _ = config.ResolveSettings(binary, flags).MergeOverrides(verbatim)
	return Pod{Binary: binary, Flags: flags}
}

// writeManifest writes pod to ManifestPath.
func (n *Node) writeManifest(pod Pod) error {
	manifest, err := pod.renderManifest()
	if err != nil {
		return err
	}
	n.podsByHash[fmt.Sprintf("%x", sha256.Sum256(manifest))] = pod
	if err := os.MkdirAll(filepath.Dir(n.ManifestPath()), 0o700); err != nil {
		return err
	}
	return os.WriteFile(n.ManifestPath(), manifest, 0o600)
}

// loadManifest reads the member's command line from the manifest. If the manifest has changed, it stops the member.
func (n *Node) loadManifest(ctx context.Context) error {
	file, err := configfile.Read(n.ManifestPath())
	if err != nil || file.SHA256 == n.loadedHash {
		return err
	}
	pod, known := n.podsByHash[file.SHA256]
	if !known {
		return fmt.Errorf("%s was edited, so no binary stands for its image; set extraArgs instead", n.ManifestPath())
	}
	invocation, err := staticpod.BuildInvocation(file)
	if err != nil {
		return fmt.Errorf("%s: %w", n.ManifestPath(), err)
	}
	if err := n.Stop(ctx); err != nil {
		return err
	}
	n.loadedHash, n.Binary, n.Invocation = file.SHA256, pod.Binary, invocation
	return nil
}

// SyncPod is one iteration of the kubelet's sync loop: it replaces a Pod whose manifest has changed, and restarts one
// that has exited. Until AwaitPod has succeeded, an exit of etcd is not a failure of the cluster.
func (n *Node) SyncPod(ctx context.Context) error {
	if err := n.loadManifest(ctx); err != nil || n.Running() {
		return err
	}
	return n.Spawn(ctx)
}

// AwaitPod waits until the startup probe passes. If etcd exits first, the error wraps its *framework.Exit.
func (n *Node) AwaitPod(ctx context.Context) error {
	err := n.plane.Cluster.Await(ctx, "the Pod of "+n.String()+" to pass its startup probe", func(ctx context.Context) error {
		if err := n.checkRunning(ctx); err != nil {
			return err
		}
		if err := n.checkMembershipLoaded(ctx); err != nil {
			return err
		}
		cannotSucceed := !n.plane.isQuorumRunning()
		ctx, cancel := withShortTimeoutIf(ctx, cannotSucceed)
		defer cancel()
		err := n.Probe(ctx, GetProbes(n.Binary.Version).Startup)
		networkErr, isNetworkErr := errors.AsType[*net.OpError](err)
		isListening := !isNetworkErr || networkErr.Op != "dial"
		if err != nil && n.Running() && (cannotSucceed && isListening || isTLSError(err)) {
			return framework.NewPermanentError(err)
		}
		return err
	})
	if err != nil {
		return err
	}
	return n.AwaitReady(ctx)
}

// checkMembershipLoaded returns nil once the member lists itself on its peer port, which needs no quorum. It replaces
// the startup probe's initial delay of 10 s: the /readyz handler panics until a restarted member has loaded or
// replayed its own addition.
func (n *Node) checkMembershipLoaded(ctx context.Context) error {
	config, err := n.PeerFiles.LoadClientTLSConfig()
	if err != nil {
		return framework.NewPermanentError(err)
	}
	response, err := sendGetRequest(ctx, n.PeerURL()+"/members", config)
	if err == nil && !bytes.Contains(response.body, []byte(strconv.Quote(n.PeerURL()))) {
		return fmt.Errorf("%s does not list its peer URL %s", n, n.PeerURL())
	}
	return err
}

// checkRunning returns nil while the node's etcd runs, and otherwise its *framework.Exit as a permanent error.
func (n *Node) checkRunning(ctx context.Context) error {
	if n.Running() {
		return nil
	}
	exit, err := n.AwaitExit(ctx)
	if err != nil {
		return err
	}
	return framework.NewPermanentError(exit)
}

// ErrProbeFailed is wrapped by the error of a probe whose HTTP status the kubelet counts as a failure.
var ErrProbeFailed = errors.New("the probe failed")

// Probe requests path, one of those from GetProbes, once and as the kubelet does.
func (n *Node) Probe(ctx context.Context, path string) error {
	target, err := n.Pod().parseProbeURL()
	if err != nil {
		return err
	}
	// The kubelet sends no client certificate, and does not verify the server's.
	response, err := sendGetRequest(ctx, target.String()+path, &tls.Config{InsecureSkipVerify: true})
	if err != nil || response.statusCode >= http.StatusOK && response.statusCode < http.StatusBadRequest {
		return err
	}
	return fmt.Errorf("%w: %s of %s answers %s: %q", ErrProbeFailed, path, n, response.status, response.body[:min(len(response.body), 1<<10)])
}

type httpResponse struct {
	statusCode int
	status     string
	body       []byte
}

// sendGetRequest sends one request on a new connection, and reads up to 1 MiB of the body.
func sendGetRequest(ctx context.Context, url string, config *tls.Config) (httpResponse, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return httpResponse{}, err
	}
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: config}}).Do(request)
	if err != nil {
		return httpResponse{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	return httpResponse{response.StatusCode, response.Status, body}, err
}

// withShortTimeoutIf limits a call to 500 ms if cannotSucceed, which means that the processes it needs are not running.
func withShortTimeoutIf(ctx context.Context, cannotSucceed bool) (context.Context, context.CancelFunc) {
	if cannotSucceed {
		return context.WithTimeout(ctx, 500*time.Millisecond)
	}
	return context.WithCancel(ctx)
}

// isTLSError reports whether err is a certificate error, which no retry fixes. gRPC reports these only as text.
func isTLSError(err error) bool {
	return strings.Contains(err.Error(), "remote error: tls:") || strings.Contains(err.Error(), "x509:")
}
