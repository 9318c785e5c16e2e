package framework

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"al.essio.dev/pkg/shellescape"

	"github.com/etcdconform/etcdconform/framework/internal/datadir"
)

func (c *Cluster) listRuns() []*processRun {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.runs)
}

// Transcripts returns, by member or tool name, the command line, output and exit status of each process. It also works
// after Close.
func (c *Cluster) Transcripts() map[string]string {
	transcripts := map[string]string{}
	for _, r := range c.listRuns() {
		command := slices.Concat(r.program.Binary.Env.Variables(), r.program.Env, []string{r.program.Binary.Path}, r.program.Args)
		end := "still running"
		if r.hasExited() {
			end = r.exit.Status
		}
		transcripts[r.name] += fmt.Sprintf("# etcd %s\n$ env %s\n%s# %s\n\n",
			r.program.Binary.Version, shellescape.QuoteCommand(command), r.output.String(), end)
	}
	return transcripts
}

// SaveLogs writes Transcripts to dir, as NAME.log.
func (c *Cluster) SaveLogs(dir string) error {
	errs := []error{os.MkdirAll(dir, 0o755)}
	for name, transcript := range c.Transcripts() {
		errs = append(errs, os.WriteFile(filepath.Join(dir, name+".log"), []byte(transcript), 0o644))
	}
	return errors.Join(errs...)
}

// SaveData kills the members and copies their data directories into dir. Certificates and keys are not copied.
func (c *Cluster) SaveData(dir string) error {
	errs := []error{c.KillAll(), os.MkdirAll(dir, 0o755)}
	for _, m := range c.filterMembers(func(m *Member) bool { return m.run != nil }) {
		if _, err := os.Stat(m.DataDir); err == nil {
			errs = append(errs, datadir.CopyDirectory(m.DataDir, filepath.Join(dir, m.Name+".etcd")))
		}
	}
	return errors.Join(errs...)
}
