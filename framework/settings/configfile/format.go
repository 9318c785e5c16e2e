package configfile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Format names the rules by which a file is read. A pointer to it is a value for a command-line flag.
type Format string

// The formats.
const (
	AutoDetect  Format = ""
	Arguments   Format = "args"        // etcd's flags without a command
	EtcdConfig  Format = "config"      // the file that --config-file names
	DockerEnv   Format = "docker-env"  // a file for docker run --env-file
	Dockerfile  Format = "dockerfile"  // the ENV, ENTRYPOINT and CMD of an image
	Env         Format = "env"         // a file for Compose's env_file, or one that a shell sources
	ProcessList Format = "ps"          // the output of ps, pgrep -a or systemctl status
	Shell       Format = "shell"       // a shell or execline script
	Supervisord Format = "supervisord" // a configuration with [program:NAME] sections
	SystemdUnit Format = "systemd"     // a service or a drop-in
	SystemdEnv  Format = "systemd-env" // a file for EnvironmentFile=
	YAML        Format = "yaml"        // YAML or JSON, whose documents are told apart by their keys
)

// ListFormats returns the names of the formats, in order.
func ListFormats() (names []string) {
	for _, format := range []Format{Arguments, EtcdConfig, DockerEnv, Dockerfile, Env, ProcessList, Shell, Supervisord, SystemdUnit, SystemdEnv, YAML} {
		names = append(names, string(format))
	}
	return names
}

// Set sets f to the format with this name. The empty name is AutoDetect.
func (f *Format) Set(name string) error {
	if name != "" && !slices.Contains(ListFormats(), name) {
		return fmt.Errorf("the format must be one of %s", strings.Join(ListFormats(), ", "))
	}
	*f = Format(name)
	return nil
}

// String returns the name of f.
func (f *Format) String() string { return string(*f) }

// Type returns the name of the flag's type, for help texts.
func (*Format) Type() string { return "format" }

var (
	significantLine = regexp.MustCompile(`(?m)^[ \t]*[^#;\s].*`)
	sectionHeading  = regexp.MustCompile(`^[ \t]*\[([A-Za-z][\w :.-]*)\][ \t]*$`)
	unitLine        = regexp.MustCompile(`(?m)^[ \t]*(?:\[(?:Unit|Service)\][ \t]*$|(?:Environment|ExecStart)[ \t]*=)`)
	programHeading  = regexp.MustCompile(`(?m)^[ \t]*\[program:`)
	hereDocument    = regexp.MustCompile(`(?m)^[^#\n]*<<-?[ \t]*['"\\]?\w`)
	argumentsStart  = regexp.MustCompile(`^[ \t]*['"]?--?[A-Za-z]`)
	dockerfileStart = regexp.MustCompile(`^[ \t]*(?:FROM|ARG)[ \t]`)
	yamlStart       = regexp.MustCompile(`^[ \t]*(?:---|%YAML|\[[ \t]*(?:$|\{)|\[[^ \t\[]|\[{3}|\{(?:\S|[ \t]*(?:$|"|[\w-]+:))|-(?:\s|$)|["']?[\w.+/-]+["']?[ \t]*:)`)
)

// readSource reads a file, or a document inside one.
func (r *fileParser) readSource(src source, format Format) {
	switch format {
	case AutoDetect:
		r.readUnknownFormat(src)
	case Arguments:
		r.readArguments(src)
	case Dockerfile:
		r.readDockerfile(src)
	case Env, DockerEnv, SystemdEnv:
		r.readEnvFile(src, format)
	case EtcdConfig, YAML:
		r.readDocuments(src, format)
	case ProcessList:
		r.readProcessList(src)
	case Shell:
		r.readScriptFile(src)
	case Supervisord:
		r.readSupervisordConfig(src)
	case SystemdUnit:
		r.readSystemdUnit(src)
	}
}

// readUnknownFormat selects the format by the first line that is not a comment.
func (r *fileParser) readUnknownFormat(src source) {
	first := significantLine.FindString(src.text)
	isINI := sectionHeading.MatchString(first) || assignment.MatchString(first) && !hereDocument.MatchString(src.text)
	switch {
	case strings.HasPrefix(strings.TrimSpace(src.text), "#!"):
		r.readScriptFile(src)
	case strings.HasPrefix(first, "//"):
		r.recordError(errors.New("the file starts with //, which is not a comment in JSON or any other supported format"))
	case shellPrompt.MatchString(first):
		r.readTranscript(src)
	case isINI && unitLine.MatchString(src.text):
		r.readSystemdUnit(src)
	case isINI && programHeading.MatchString(src.text):
		r.readSupervisordConfig(src)
	case sectionHeading.MatchString(first):
		// Of the programs that read env files, only systemd accepts a heading.
		r.readEnvFile(src, SystemdEnv)
	case assignment.MatchString(first):
		r.readEnvFileOrScript(src)
	case argumentsStart.MatchString(first):
		r.readArguments(src)
	case dockerfileStart.MatchString(first):
		r.readDockerfile(src)
	case yamlStart.MatchString(first):
		r.readDocuments(src, YAML)
	case processLine.MatchString(src.text):
		r.readProcessList(src)
	default:
		r.readScriptFile(src)
	}
}

// readEmbeddedSources looks for etcd in the documents that a file without a server holds: here-documents, the entries of a
// ConfigMap, and other multi-line strings. Documents that start etcd take precedence, since they may include the others.
func (r *fileParser) readEmbeddedSources(sources []source) {
	var commands, settingFiles []*fileParser
	for _, src := range sources {
		if r.err != nil || !hasEtcdText(src) {
			continue
		}
		attempt := r.tryReading(func(attempt *fileParser) {
			attempt.readSource(source{attempt.countExpansion(src.text), src.line}, AutoDetect)
		})
		_, exceedsLimit := errors.AsType[limitError](attempt.err)
		switch {
		case exceedsLimit || len(commands)+len(settingFiles) > maxServers:
			r.adoptReading(attempt)
			r.checkLimit(false, "the file holds more documents about etcd than the limit of %d", maxServers)
		case len(attempt.servers) > 0 && attempt.servers[0].Kind != configFileKind && attempt.servers[0].Kind != envFileKind:
			commands = append(commands, attempt)
		case attempt.hasServer():
			settingFiles = append(settingFiles, attempt)
		}
	}
	if len(commands) == 0 {
		commands = settingFiles
	}
	for _, attempt := range commands {
		r.adoptReading(attempt)
	}
}
