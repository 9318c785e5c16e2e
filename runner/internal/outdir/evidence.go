package outdir

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/text"
)

const (
	// manifestFile lists what etcdconform wrote in the evidence directory, one path a line, so that a user's files
	// in the same directories are never removed.
	manifestFile = "etcdconform-files.txt"
	// Binary files above this size are databases and write-ahead logs, which are not searched for secrets.
	maxRedactedBinaryBytes = 48 << 20
	redactionChunkBytes    = 4 << 20
)

func (d *Directory) getEvidencePath(name string) string {
	return filepath.Join(d.path, report.ArtifactDirectory, filepath.FromSlash(name))
}

// listFiles returns the slash-separated paths of everything below directory, parents first. It follows no link.
func listFiles(directory string) (names []string, err error) {
	if !fileExists(directory) {
		return nil, nil
	}
	err = fs.WalkDir(os.DirFS(directory), ".", func(name string, _ fs.DirEntry, err error) error {
		if name != "." {
			names = append(names, name)
		}
		return err
	})
	return names, err
}

// listInstalledEvidence divides the content of the evidence directory by whether the manifest lists it.
func (d *Directory) listInstalledEvidence() (owned, foreign []string, err error) {
	if info, err := os.Lstat(d.getEvidencePath(".")); err == nil && !info.IsDir() {
		return nil, nil, newConflictError(report.ArtifactDirectory)
	}
	manifest, err := os.ReadFile(d.getEvidencePath(manifestFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	isOwned := map[string]bool{}
	for line := range strings.SplitSeq(string(manifest), "\n") {
		isOwned[line] = true
	}
	names, err := listFiles(d.getEvidencePath("."))
	for _, name := range names {
		if isOwned[name] {
			owned = append(owned, name)
		} else {
			foreign = append(foreign, name)
		}
	}
	return owned, foreign, err
}

func (d *Directory) checkEvidenceConflicts(ids []string) error {
	_, foreign, err := d.listInstalledEvidence()
	for _, name := range foreign {
		if id, _, _ := strings.Cut(name, "/"); slices.Contains(ids, id) {
			return newConflictError("something in " + path.Join(report.ArtifactDirectory, id))
		}
	}
	return err
}

// installEvidence replaces the installed evidence with the staged one. The staged manifest is moved last, so its
// absence means that this step is complete.
func (d *Directory) installEvidence() error {
	manifest, err := os.Stat(d.StagingPath(manifestFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	owned, _, listErr := d.listInstalledEvidence()
	if err := errors.Join(err, listErr); err != nil {
		return err
	}
	for _, name := range slices.Backward(slices.Insert(owned, 0, manifestFile)) {
		// A directory that still contains a user's file stays, and the error for that matches fs.ErrExist.
		if err := os.Remove(d.getEvidencePath(name)); err != nil && !errors.Is(err, fs.ErrExist) && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if manifest.Size() == 0 {
		_ = os.Remove(d.getEvidencePath(".")) // It stays if a user's file is in it.
		return os.Remove(d.StagingPath(manifestFile))
	}
	entries, err := os.ReadDir(d.StagingPath(report.ArtifactDirectory))
	if err := errors.Join(err, os.MkdirAll(d.getEvidencePath("."), 0o777)); err != nil {
		return err
	}
	for _, entry := range entries {
		if err := os.Rename(d.StagingPath(report.ArtifactDirectory, entry.Name()), d.getEvidencePath(entry.Name())); err != nil {
			return err
		}
	}
	return os.Rename(d.StagingPath(manifestFile), d.getEvidencePath(manifestFile))
}

// finalizeEvidence redacts the staged evidence and writes its manifest. It returns the ids that have evidence.
func (d *Directory) finalizeEvidence() (ids []string, err error) {
	names, err := listFiles(d.StagingPath(report.ArtifactDirectory))
	if err != nil {
		return nil, err
	}
	var manifest []byte
	for _, name := range names {
		if err := d.redactFile(d.StagingPath(report.ArtifactDirectory, filepath.FromSlash(name))); err != nil {
			return nil, err
		}
		if manifest = append(manifest, name+"\n"...); !strings.Contains(name, "/") {
			ids = append(ids, name)
		}
	}
	return ids, os.WriteFile(d.StagingPath(manifestFile), manifest, 0o666)
}

// redactFile removes secrets from a file. In a text file, it also replaces paths in the staging directory.
func (d *Directory) redactFile(name string) error {
	info, err := os.Lstat(name)
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	source, err := os.Open(name)
	if err != nil {
		return err
	}
	defer source.Close()
	reader, redactor := bufio.NewReader(source), text.GetRedactor()
	redactChunk := func(chunk string) string { return redactor.Redact(strings.ReplaceAll(chunk, d.StagingPath(), d.path)) }
	if head, _ := reader.Peek(reader.Size()); bytes.IndexByte(head, 0) >= 0 { // A read error occurs again below.
		if redactChunk = redactor.RedactBinary; info.Size() > maxRedactedBinaryBytes {
			return nil
		}
	}
	target, err := os.OpenFile(d.StagingPath("redacted"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode())
	if err != nil {
		return err
	}
	var chunk strings.Builder
	for err == nil {
		var line string
		line, err = reader.ReadString('\n')
		chunk.WriteString(line)
		// A chunk ends only at a line that cannot be part of a PEM block.
		if err != nil || chunk.Len() > redactionChunkBytes && !pemLine.MatchString(line) {
			if _, writeErr := target.WriteString(redactChunk(chunk.String())); writeErr != nil {
				err = writeErr
			}
			chunk.Reset()
		}
	}
	if errors.Is(err, io.EOF) {
		err = source.Close()
	}
	if err := errors.Join(err, target.Close()); err != nil {
		return err
	}
	return os.Rename(target.Name(), name)
}

var pemLine = regexp.MustCompile(`-----BEGIN|^\s*[A-Za-z0-9+/=]{64}\s*$`)

// relocateEvidencePaths updates the absolute paths by which specs refer to their evidence. The report was in
// oldDirectory, or in any other directory if it comes from another machine.
func relocateEvidencePaths(specs []report.Spec, oldDirectory, newDirectory string) {
	for i, spec := range specs {
		suffix := string(filepath.Separator) + filepath.Join(report.ArtifactDirectory, spec.ID)
		text.ReplaceStrings(&specs[i], func(s string) string {
			if !strings.Contains(s, suffix) {
				return s
			}
			oldPath := regexp.MustCompile(`(?:` + regexp.QuoteMeta(text.Sanitize(oldDirectory)) + `|/[^\s"']*?)` + regexp.QuoteMeta(suffix))
			return oldPath.ReplaceAllLiteralString(s, text.Sanitize(newDirectory)+suffix)
		})
	}
}

// CopyEvidence stages the evidence of a report that is to be merged, and updates its specs. A spec whose evidence is
// missing gets a note instead.
func (d *Directory) CopyEvidence(r *report.Report, reportDirectory string) error {
	// The root keeps links in a downloaded shard from reaching files outside it.
	root, err := os.OpenRoot(reportDirectory)
	if err != nil {
		return err
	}
	defer root.Close()
	for i := range r.Specs {
		spec := &r.Specs[i]
		source, err := fs.Sub(root.FS(), path.Join(report.ArtifactDirectory, spec.ID))
		if err != nil {
			return err
		}
		if _, err := fs.Stat(source, "."); !errors.Is(err, fs.ErrNotExist) {
			if err := os.CopyFS(d.StagingPath(report.ArtifactDirectory, spec.ID), source); err != nil {
				return fmt.Errorf("copying the evidence of %s: %w", reportDirectory, err)
			}
		} else if spec.Evidence != "" {
			spec.Evidence, spec.Notes = "", append(spec.Notes, "its evidence was missing from the shard's directory")
		}
	}
	absoluteDirectory, err := filepath.Abs(reportDirectory)
	relocateEvidencePaths(r.Specs, absoluteDirectory, d.StagingPath())
	return err
}
