package render

import (
	"bytes"
	"io"
	"io/fs"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/etcdconform/etcdconform/runner/internal/text"
)

// The page includes the end of each evidence file, so that it is useful without the evidence directory.
const (
	maxExcerptBytes      = 6 << 10
	maxTotalExcerptBytes = 4 << 20
	maxFilesPerSpec      = 40
)

type evidenceFiles struct {
	Listed   []evidenceFile
	Unlisted int
}

type evidenceFile struct {
	// Path is relative to the report, and Name to the spec's evidence.
	Path, Name string
	Size       string
	// Excerpt is empty for a file that is not text, and once the page has reached maxTotalExcerptBytes.
	Excerpt string
}

type excerptReader struct {
	directory      fs.FS
	remainingBytes int
}

func (e *excerptReader) listFiles(evidence string) (files evidenceFiles) {
	if evidence == "" {
		return files
	}
	// A file that cannot be read is left out: the page is still useful without it.
	_ = fs.WalkDir(e.directory, evidence, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if len(files.Listed) == maxFilesPerSpec || e.remainingBytes <= 0 {
				files.Unlisted++
			} else if info, err := entry.Info(); err == nil {
				files.Listed = append(files.Listed, evidenceFile{
					Path: text.Sanitize(path), Name: text.Sanitize(strings.TrimPrefix(path, evidence+"/")),
					Size: humanize.IBytes(uint64(info.Size())), Excerpt: e.readTail(path, info.Size()),
				})
			}
		}
		return nil
	})
	return files
}

func (e *excerptReader) readTail(path string, size int64) string {
	file, err := e.directory.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	random, ok := file.(io.ReaderAt)
	if !ok {
		return ""
	}
	data, err := io.ReadAll(io.NewSectionReader(random, max(0, size-maxExcerptBytes), maxExcerptBytes))
	if err != nil || bytes.IndexByte(data, 0) >= 0 {
		return ""
	}
	if size > maxExcerptBytes {
		data = append([]byte("…\n"), data[bytes.IndexByte(data, '\n')+1:]...)
	}
	e.remainingBytes -= len(data)
	return text.Sanitize(string(data))
}
