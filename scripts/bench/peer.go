package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/internal/scratch"
)

const peerModule = "scripts/peer"

// peer is etcd's own tests, compiled, beside the binaries that they expect.
type peer struct {
	dir *scratch.Dir
	// source is where the tests must run, since they find their certificates by relative paths.
	source string
}

func buildPeer(ctx context.Context, resolver binaries.Resolver, etcd binaries.Binary) (*peer, error) {
	dir, err := scratch.New()
	if err != nil {
		return nil, err
	}
	p := &peer{dir: dir}
	if err := p.build(ctx, resolver, etcd); err != nil {
		p.removeDirectory()
		return nil, err
	}
	return p, nil
}

func (p *peer) build(ctx context.Context, resolver binaries.Resolver, etcd binaries.Binary) (err error) {
	programs := map[string]binaries.Binary{"etcd": etcd}
	if programs["etcd-last-release"], err = resolver.Resolve(ctx, previous); err != nil {
		return err
	}
	for _, tool := range []string{"etcdctl", "etcdutl"} {
		if programs[tool], err = resolver.Tool(ctx, etcd, tool); err != nil {
			return err
		}
	}
	for name, program := range programs {
		if err := os.Symlink(program.Path, p.joinPath(name)); err != nil {
			return err
		}
	}
	const e2e = "go.etcd.io/etcd/tests/v3/e2e"
	for name, pkg := range map[string]string{"start.test": ".", "e2e.test": e2e} {
		if _, err := runCommand(exec.CommandContext(ctx, "go", "-C", peerModule, "test", "-c", "-o", p.joinPath(name), pkg)); err != nil {
			return err
		}
	}
	source, err := runCommand(exec.CommandContext(ctx, "go", "-C", peerModule, "list", "-f", "{{.Dir}}", e2e))
	p.source = strings.TrimSpace(source)
	return err
}

func (p *peer) joinPath(name string) string { return filepath.Join(p.dir.Path, name) }

func (p *peer) removeDirectory() { _ = p.dir.Remove() }

// runTest runs one test, which must pass: a skipped one would make the peer look fast.
func (p *peer) runTest(ctx context.Context, program, name string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, p.joinPath(program), append(args, "-test.v", "-test.run=^"+name+"$", "-bin-dir="+p.dir.Path)...)
	cmd.Dir = p.source
	printed, err := runCommand(cmd)
	if err == nil && (!strings.Contains(printed, "--- PASS: "+name+" ") || strings.Contains(printed, "--- SKIP")) {
		err = fmt.Errorf("the peer's %s was skipped in whole or in part", name)
	}
	return printed, err
}

var secondsPattern = regexp.MustCompile(`(?m)^seconds: ([0-9.]+)$`)

func (p *peer) startWriteClose(ctx context.Context, members int) (time.Duration, error) {
	printed, err := p.runTest(ctx, "start.test", "TestStartWriteClose", fmt.Sprintf("-members=%d", members))
	if err != nil {
		return 0, err
	}
	return time.ParseDuration(secondsPattern.FindStringSubmatch(printed)[1] + "s")
}

func runCommand(cmd *exec.Cmd) (string, error) {
	printed, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, printed[max(0, len(printed)-4000):])
	}
	return string(printed), nil
}
