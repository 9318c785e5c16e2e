// Package outdir manages the directory given as --out. One run at a time writes its report to a staging directory,
// and only a complete report replaces the previous one. Files that etcdconform did not write are never changed.
package outdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"

	"github.com/etcdconform/etcdconform/runner/internal/render"
	"github.com/etcdconform/etcdconform/runner/internal/report"
)

const (
	lockFile         = ".etcdconform.lock"
	stagingDirectory = ".etcdconform-staging"
	// commitFile marks the staging directory as complete, so that the next run installs it if this one is killed.
	commitFile = "committed"
)

// Directory is an output directory that this process has locked.
type Directory struct {
	path      string
	lock      *flock.Flock
	isCreated bool
	// keepsStaging is set after a failure to write, so that the evidence of the run is not lost.
	keepsStaging bool
}

// Lock locks a directory, and creates it if necessary. A previous report stays until WriteReport replaces it.
// It is an error if a file with the name of a report's file was not written by etcdconform.
func Lock(path string) (*Directory, error) {
	d, err := lockDirectory(path)
	if err != nil {
		return nil, fmt.Errorf("--out %s: %w", path, err)
	}
	return d, nil
}

func lockDirectory(path string) (*Directory, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	_, err = os.Stat(path)
	d := &Directory{path: path, isCreated: errors.Is(err, fs.ErrNotExist), lock: flock.New(filepath.Join(path, lockFile), flock.SetPermissions(0o666))}
	if err := os.MkdirAll(path, 0o777); err != nil {
		return nil, err
	}
	isLocked, err := d.lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("cannot write there: %w", err)
	}
	if !isLocked {
		return nil, errors.New("another etcdconform is writing there: give each run its own directory")
	}
	if err := d.prepareStaging(); err != nil {
		return nil, errors.Join(err, d.lock.Close())
	}
	return d, nil
}

// prepareStaging installs or discards what a killed run left, and creates an empty staging directory.
func (d *Directory) prepareStaging() error {
	if err := d.CheckConflicts(nil); err != nil {
		return err
	}
	if info, err := os.Lstat(d.StagingPath()); err == nil && info.IsDir() && fileExists(d.StagingPath(commitFile)) {
		if err := d.installStaged(); err != nil {
			return err
		}
	}
	if err := errors.Join(os.RemoveAll(d.StagingPath()), os.Mkdir(d.StagingPath(), 0o777)); err != nil {
		return fmt.Errorf("cannot write there: %w", err)
	}
	return nil
}

// StagingPath returns the absolute path of the staging directory, or of a file in it. It has the layout of a report.
func (d *Directory) StagingPath(names ...string) string {
	return filepath.Join(d.path, stagingDirectory, filepath.Join(names...))
}

// CheckConflicts returns an error if a report with evidence of these specs would replace a file that etcdconform did
// not write.
func (d *Directory) CheckConflicts(ids []string) error {
	for _, name := range report.FileNames() {
		if isForeign, err := isForeignFile(filepath.Join(d.path, name)); err != nil {
			return err
		} else if isForeign {
			return newConflictError(name)
		}
	}
	return d.checkEvidenceConflicts(ids)
}

func isForeignFile(path string) (bool, error) {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil || !info.Mode().IsRegular() {
		return true, err
	}
	file, err := os.Open(path)
	if err != nil {
		return true, err
	}
	defer file.Close()
	return !report.HasSignature(file), nil
}

func newConflictError(name string) error {
	return fmt.Errorf("%s was not written by etcdconform: move it, or choose another directory", name)
}

func fileExists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// WriteReport replaces the previous report and its evidence with a finalized report and the staged evidence.
func (d *Directory) WriteReport(r *report.Report) error {
	err := d.stageReport(r)
	if err == nil {
		err = d.installStaged()
	}
	if d.keepsStaging = err != nil; d.keepsStaging {
		return fmt.Errorf("the report could not be written: %w; until the next run, what there is of it is in %s", err, d.StagingPath())
	}
	return nil
}

func (d *Directory) stageReport(r *report.Report) error {
	ids, err := d.finalizeEvidence()
	if err != nil {
		return err
	}
	relocateEvidencePaths(r.Specs, d.StagingPath(), d.path)
	files, err := render.RenderFiles(r, os.DirFS(d.StagingPath()))
	if err != nil {
		return err
	}
	for name, content := range files {
		if err := os.WriteFile(d.StagingPath(name), content, 0o666); err != nil {
			return err
		}
	}
	// A file may have appeared while the specs ran.
	if err := d.CheckConflicts(ids); err != nil {
		return err
	}
	return os.WriteFile(d.StagingPath(commitFile), nil, 0o666)
}

// installStaged moves the staged report into place, and can resume after a kill at any step. The previous report's
// files are removed before the evidence changes, and the new ones appear after it, with report.json last.
func (d *Directory) installStaged() error {
	pending := slices.DeleteFunc(report.FileNames(), func(name string) bool { return !fileExists(d.StagingPath(name)) })
	for _, name := range slices.Backward(pending) {
		if err := os.RemoveAll(filepath.Join(d.path, name)); err != nil {
			return err
		}
	}
	if err := d.installEvidence(); err != nil {
		return err
	}
	for _, name := range pending {
		if err := os.Rename(d.StagingPath(name), filepath.Join(d.path, name)); err != nil {
			return err
		}
	}
	return nil
}

// Unlock discards what is staged, and releases the directory. If Lock created it and it is empty, it is removed.
func (d *Directory) Unlock() {
	if !d.keepsStaging {
		_ = os.RemoveAll(d.StagingPath()) // The next run tries again.
	}
	entries, _ := os.ReadDir(d.path)
	if d.isCreated && len(entries) == 1 {
		// This happens under the lock, so that no other run can lock a file that is about to be removed.
		_ = os.Remove(d.lock.Path())
		_ = os.Remove(d.path)
	}
	_ = d.lock.Close()
}
