// Package configfile finds the settings of an etcd server in the file that deploys it. It reads that one file,
// runs nothing, and puts no value from it into an error.
package configfile

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Form is how a setting was given, which decides how etcd treats an unknown one.
type Form string

// The forms.
const (
	Flag     Form = "flag"
	Variable Form = "variable"
	Key      Form = "key"
)

// Setting is one flag, variable or configuration-file key. Its Value and JSON may hold a secret.
type Setting struct {
	// Name is in flag spelling, without dashes in front. A variable that does not begin with ETCD_ keeps its own.
	Name string
	// Form is flag, variable or key.
	Form Form
	// Given is the name as written: "--name", "ETCD_NAME" or "peer-transport-security.cert-file".
	Given string
	// Line is the number of the line that has the setting, or 0 if the file only implies it.
	Line int
	// Value has a placeholder, such as <metadata.name>, for each part that the file does not determine.
	Value string
	// Unresolved names the first such part.
	Unresolved string
	// SyntaxError says why etcd cannot parse this argument of the command line.
	SyntaxError string
	// LaunchError says why the program that reads the file, such as systemd or kubeadm, would not start etcd.
	LaunchError string
	// IgnoreReason says why etcd never receives the setting, although the file has it.
	IgnoreReason string
	// Hint describes a character on Line that is easy to overlook, such as a no-break space.
	Hint string
	// IsReferenced reports that the file expands this variable, so it has a purpose even if etcd does not read it.
	IsReferenced bool
	// IsFromOtherMember reports that the first server of the file does not have the setting.
	IsFromOtherMember bool
	// Path and JSON are the location in the document and the typed value of a Key.
	Path []string
	JSON string
}

// IsTrue reports whether Value is one of the spellings of true that etcd accepts.
func (s Setting) IsTrue() bool {
	enabled, _ := strconv.ParseBool(s.Value) // A value that is not a Boolean is not true.
	return enabled
}

// File is the etcd server that a file describes.
type File struct {
	// Kind is, for example, "Pod" or "systemd unit".
	Kind string
	// Settings are the flags in order, then the variables by name, then the keys in order, and last those that etcd never
	// receives.
	Settings []Setting
	// Unseen names each source of settings that lies outside the file, and each line with a setting that was not read.
	Unseen []string
	// NotChecked names the parts of a Pod that are not settings of etcd, such as its probes.
	NotChecked []string
	// IsComplete reports that the file shows etcd's own command line and all of its environment.
	IsComplete bool
	// IsManaged reports that a Kubernetes distribution supplies the listeners and certificates, for mutual TLS.
	IsManaged bool
	// Notation is the format string for a setting's name and value in a distribution's file. It is empty for other files.
	Notation string
	// OtherMembers are the servers after the first, if the file starts several. Their names and addresses differ from it.
	OtherMembers []File
	// SHA256 is the hash of the file. Only Read and ReadAs set it.
	SHA256 string

	// secrets are the values of a script's secret variables, which may be expanded into any setting.
	secrets []string
}

// Read reads the file at path, and detects its format.
func Read(path string) (File, error) { return ReadAs(path, AutoDetect) }

// ReadAs reads the file at path in the given format.
func ReadAs(path string, format Format) (File, error) {
	reader, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer reader.Close()
	data, err := io.ReadAll(io.LimitReader(reader, maxFileBytes+1))
	if err != nil {
		return File{}, err
	}
	file, err := ParseAs(data, format)
	if err != nil {
		return File{}, fmt.Errorf("%s: %w", path, err)
	}
	file.SHA256 = fmt.Sprintf("%x", sha256.Sum256(data))
	return file, nil
}

var (
	controlCharacter = regexp.MustCompile(`[\x00-\x08\x0e-\x19\x1c-\x1f` + placeholderStart + placeholderEnd + `]`)
	codeFence        = regexp.MustCompile("(?m)^```[\\w-]*[ \t]*$")
	// GitHub's ${{ expression }} is not a template: it is filled in when the workflow runs.
	templateMarker = regexp.MustCompile(`(?m)^[ \t]*(?:[^#\s].*?[^$\n]|[^#$\s])?(?:\{\{|\{%|<%)`)

	errTemplate = errors.New("this is an unrendered template: render it first, and give the result")
	errNoEtcd   = errors.New("no etcd server found")
)

// Parse reads a file's content, from which it also detects the format.
func Parse(data []byte) (File, error) { return ParseAs(data, AutoDetect) }

// ParseAs reads a file's content in the given format.
func ParseAs(data []byte, format Format) (File, error) {
	if err := format.Set(string(format)); err != nil {
		return File{}, err
	}
	if len(data) > maxFileBytes {
		return File{}, fmt.Errorf("the file is larger than the size limit of %d MiB", maxFileBytes>>20)
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err != nil || controlCharacter.Match(data) {
		return File{}, errors.New("this is a binary file, not a text configuration")
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	if strings.HasPrefix(strings.TrimSpace(text), "```") {
		text = codeFence.ReplaceAllString(text, "") // It was pasted from Markdown.
	}
	if strings.TrimSpace(text) == "" {
		return File{}, errors.New("the file is empty, so it contains no etcd server")
	}

	r := &fileParser{input: &input{lines: newLineIndex(text), writtenFiles: map[string]source{}}}
	r.readSource(source{text, 1}, format)
	file, err := r.mergeServers()
	if err != nil {
		return File{}, r.explainError(err, text)
	}
	file.secrets = r.secrets
	r.lines.annotateFile(&file)
	return file, nil
}

// explainError adds the likely cause to the error of a file that could not be read.
func (r *fileParser) explainError(err error, text string) error {
	if _, isLimit := errors.AsType[limitError](err); isLimit {
		return err
	}
	// Template markers are ignored in a file that parses, since they may be in an annotation.
	if mark := templateMarker.FindStringIndex(text); mark != nil {
		return fmt.Errorf("line %d: %w", 1+strings.Count(text[:mark[1]], "\n"), errTemplate)
	}
	if errors.Is(err, errNoEtcd) {
		if unread := r.lines.listUnreadSettings(nil); len(unread) > 0 {
			err = fmt.Errorf("%w, although line %d has %s", err, unread[0].line, unread[0].given)
		}
		err = fmt.Errorf("%w; give the file that starts etcd or holds its settings, or name this file's format with --format", err)
	}
	if hint := r.lines.findFirstHint(); hint != "" {
		err = fmt.Errorf("%w; %s", err, hint)
	}
	return err
}
