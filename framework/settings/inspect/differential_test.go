package inspect_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/internal/ports"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings/configfile"
	"github.com/etcdconform/etcdconform/framework/settings/inspect"
	"github.com/etcdconform/etcdconform/internal/process"
)

var (
	combinationCount = flag.Int("differential.count", 24, "number of generated combinations")
	firstSeed        = flag.Uint64("differential.seed", 1, "seed of the first combination; each further one adds 1")
	etcdSources      = flag.String("differential.etcd", "embedded", "comma-separated sources; a seed modulo their number selects one")
)

// TestFatalAgreesWithTheBinary starts etcd with generated combinations of flags, variables and keys.
func TestFatalAgreesWithTheBinary(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the test needs systemd's readiness notification, and Linux's rules for binding ports")
	}
	var subjects []binaries.Binary
	var probers []inspect.Prober
	for source := range strings.SplitSeq(*etcdSources, ",") {
		binary, err := binaries.FromEnvironment().Resolve(t.Context(), source)
		require.NoError(t, err)
		subjects, probers = append(subjects, binary), append(probers, newCachingProber(binary))
	}
	var startedCount, refusedCount, disagreementCount atomic.Int64
	t.Cleanup(func() {
		t.Logf("etcd started with %d combinations and refused %d; inspect disagreed on %d", startedCount.Load(), refusedCount.Load(), disagreementCount.Load())
	})
	for i := range uint64(*combinationCount) {
		seed := *firstSeed + i
		binary, prober := subjects[seed%uint64(len(subjects))], probers[seed%uint64(len(subjects))]
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			directory, placeholders, certificate := createTestResources(t)
			c := generateCombination(rand.New(rand.NewPCG(seed, 0)), placeholders)
			file, err := configfile.Parse([]byte(c.text))
			require.NoError(t, err, c.text)
			result, err := inspect.InspectSettings(t.Context(), file, binary, prober)
			require.NoError(t, err, c.text)
			isFatal := slices.ContainsFunc(result.Settings, func(s inspect.Setting) bool { return s.Status == inspect.Fatal })

			isServing, output := startCombination(t, binary, c, directory, certificate)
			if isServing {
				startedCount.Add(1)
			} else {
				refusedCount.Add(1)
			}
			if isFatal == isServing {
				disagreementCount.Add(1)
				t.Errorf("etcd %s serves: %t\nfile: %s\nproblems: %q\noutput: %s", binary.Version, isServing, c.text, result.Problems(), output[max(0, len(output)-1200):])
			}
		})
	}
}

// newCachingProber returns a Prober that asks only once whether the binary has a flag or a key.
func newCachingProber(binary binaries.Binary) inspect.Prober {
	var outputs sync.Map
	return func(ctx context.Context, probe inspect.Probe) (string, error) {
		key := fmt.Sprint(probe.Env, strings.ReplaceAll(string(probe.ConfigFile), probe.Dir, ""))
		if output, isCached := outputs.Load(key); isCached {
			return output.(string), nil
		}
		output, err := inspect.NewLocalProber(binary)(ctx, probe)
		if err == nil && (probe.Env != nil || bytes.Contains(probe.ConfigFile, []byte("[[]]"))) {
			outputs.Store(key, output)
		}
		return output, err
	}
}

// createTestResources creates the files and reserves the ports that a combination may name.
func createTestResources(t *testing.T) (directory string, placeholders *strings.Replacer, certificate tls.Certificate) {
	directory, err := os.MkdirTemp("", "inspect") // The path of t.TempDir is too long for a socket, and has "=".
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(directory)) })
	authority, err := pki.NewAuthority(pki.Request{CommonName: "authority"})
	require.NoError(t, err)
	pair, err := authority.Issue(pki.Request{CommonName: "a", Hosts: []string{"127.0.0.1"}})
	require.NoError(t, err)
	files := pki.Files{CA: filepath.Join(directory, "ca.crt"), Cert: filepath.Join(directory, "a.crt"), Key: filepath.Join(directory, "a.key")}
	require.NoError(t, pair.Write(files))
	require.NoError(t, pki.WriteBundle(files.CA, authority))
	pairs := []string{"{dir}", directory, "{ca}", files.CA, "{cert}", files.Cert, "{key}", files.Key}
	for _, name := range []string{"c", "p", "m", "x"} {
		lease, err := ports.AcquireLease("127.0.0.1")
		require.NoError(t, err)
		t.Cleanup(lease.Release)
		pairs = append(pairs, "{"+name+"}", "127.0.0.1:"+strconv.Itoa(lease.Port), "{"+name+"port}", strconv.Itoa(lease.Port))
	}
	return directory, strings.NewReplacer(pairs...), pair.TLS()
}

// startCombination reports whether etcd announces its readiness and answers a client, or else exits.
func startCombination(t *testing.T, binary binaries.Binary, c combination, directory string, certificate tls.Certificate) (isServing bool, output string) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if len(c.args)+len(c.env) == 0 {
		path := filepath.Join(directory, "etcd.json")
		require.NoError(t, os.WriteFile(path, []byte(c.text), 0o600))
		c.args = []string{"--config-file=" + path}
	}
	notifications, err := net.ListenPacket("unixgram", filepath.Join(directory, "notify"))
	require.NoError(t, err)
	defer notifications.Close()
	log := &process.Output{Limit: 1 << 20}
	cmd := binary.Command(ctx, c.args...)
	cmd.Env = slices.Concat(cmd.Env, c.env, []string{"NOTIFY_SOCKET=" + notifications.LocalAddr().String()})
	cmd.Dir, cmd.Stdout, cmd.Stderr = directory, log, log
	exited, stop := context.WithCancel(ctx)
	var group sync.WaitGroup
	group.Go(func() {
		_ = process.Run(exited, cmd) // Any exit before it serves is a refusal.
		stop()
		notifications.Close()
	})
	defer group.Wait()
	defer stop()

	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{certificate}}}
	address, _, _ := strings.Cut(cmp.Or(c.values["listen-client-http-urls"], c.values["listen-client-urls"]), ",")
	if _, _, err = notifications.ReadFrom(make([]byte, 64)); err == nil {
		request, err := http.NewRequestWithContext(exited, http.MethodGet, address+"/version", nil)
		require.NoError(t, err)
		if response, err := transport.RoundTrip(request); err == nil {
			return true, fmt.Sprint(response.Status, response.Body.Close())
		}
	}
	<-exited.Done()
	require.NoError(t, ctx.Err(), "etcd neither served nor exited with %s\n%s", c.text, log)
	return false, log.String()
}
