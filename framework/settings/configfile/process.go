package configfile

import (
	"encoding/hex"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

// A value that the file does not determine is represented during expansion by its description in hexadecimal, between two
// noncharacters that Parse refuses in the input. It thus passes unchanged through any quoting, word splitting and YAML.
const placeholderStart, placeholderEnd = "\ufdd0", "\ufdd1"

var placeholderPattern = regexp.MustCompile(placeholderStart + "[0-9a-f]*" + placeholderEnd + "?|" + placeholderEnd)

func newPlaceholder(description string) string {
	return placeholderStart + hex.EncodeToString([]byte(description)) + placeholderEnd
}

func hasPlaceholder(text string) bool { return strings.Contains(text, placeholderStart) }

// formatPlaceholders converts placeholders to the form <description>, and also returns the first description.
func formatPlaceholders(value string) (text, unresolved string) {
	text = placeholderPattern.ReplaceAllStringFunc(value, func(placeholder string) string {
		decoded, _ := hex.DecodeString(strings.Trim(placeholder, placeholderStart+placeholderEnd)) // Only an escape in the input makes it invalid.
		description := placeholderPattern.ReplaceAllLiteralString(string(decoded), "")
		if unresolved == "" {
			unresolved = description
		}
		return "<" + description + ">"
	})
	return text, unresolved
}

// variable is the value of an environment variable, with a line at or shortly before its definition.
type variable struct {
	value string
	line  int
}

// processContext is what a command inherits.
type processContext struct {
	kind string
	// line is at or shortly before the start of the command.
	line int
	env  map[string]variable
	// mountedFiles holds the files that the input defines for this process, by path.
	mountedFiles       map[string]source
	unseen, notChecked []string
	// unexported holds the settings that a script assigns to shell variables, but does not pass on.
	unexported []Setting
	// indirect is set when something outside the file, such as an image's entry point, starts etcd.
	indirect bool
}

func (p *processContext) setVariable(name, value string, line int) {
	if p.env == nil {
		p.env = map[string]variable{}
	}
	p.env[name] = variable{value, line}
}

func (p *processContext) addUnseenSource(description string) {
	if description, _ = formatPlaceholders(description); len(p.unseen) < maxSettings && !slices.Contains(p.unseen, description) {
		p.unseen = append(slices.Clip(p.unseen), description)
	}
}

func (r *fileParser) cloneEnvironment(env map[string]variable) map[string]variable {
	for name := range env {
		r.countExpansion(name)
	}
	return maps.Clone(env)
}

// findFile returns the content of a file that the input itself defines. It never reads from the disk.
func (r *fileParser) findFile(p processContext, name string) (src source, found bool) {
	if src, found = r.writtenFiles[path.Clean(name)]; !found {
		src, found = p.mountedFiles[path.Clean(name)]
	}
	return source{r.countExpansion(src.text), src.line}, found
}

// convertVariableName returns the flag that an ETCD_ variable stands for. Another variable keeps its name.
func convertVariableName(name string) string {
	if len(name) > len("ETCD_") && strings.EqualFold(name[:len("ETCD_")], "ETCD_") {
		return strings.ToLower(strings.ReplaceAll(name[len("ETCD_"):], "_", "-"))
	}
	return name
}

func (r *fileParser) newVariableSetting(name string, v variable) Setting {
	s := Setting{Name: convertVariableName(name), Form: Variable, Given: name, Line: r.lines.locateText(name, v.line)}
	s.Value, s.Unresolved = formatPlaceholders(r.countExpansion(v.value))
	return s
}
