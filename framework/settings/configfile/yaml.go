package configfile

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/etcdconform/etcdconform/internal/bounded"
)

var (
	yamlAnchorName = regexp.MustCompile(`anchor '.*'`)
	jsonString     = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
)

// readDocuments reads YAML or JSON, and passes each document to the reader for its kind.
func (r *fileParser) readDocuments(src source, format Format) {
	documents := r.decodeDocuments(src)
	if format == EtcdConfig {
		r.readEtcdConfig(documents, true)
		return
	}
	objects := flattenObjects(documents)
	r.readWorkloads(objects)
	for _, document := range documents {
		r.readDistributions(document)
		switch {
		case document.lookupPath("kind").text() != "":
		case document.lookupPath("jobs").isPresent():
			for _, job := range document.lookupPath("jobs").pairs() {
				r.readServices(job.value.lookupPath("services"), yamlNode{}, actionsService)
			}
		case document.lookupPath("services").isPresent():
			r.readServices(document.lookupPath("services"), document.lookupPath("configs"), composeService)
		case slices.ContainsFunc(document.pairs(), func(e yamlEntry) bool { return e.value.lookupPath("image").text() != "" }):
			// The first version of the Compose format has its services at the top level.
			r.readServices(document, yamlNode{}, composeService)
		case slices.ContainsFunc(document.items(), func(item yamlNode) bool { return strings.HasPrefix(item.text(), "--") }):
			// This is the command of a container on its own.
			r.readContainer(container{kind: "container command", line: document.Line, name: "etcd", args: listTexts(document.items())})
		default:
			r.readProcfile(document)
		}
	}
	if !r.hasServer() {
		r.readEtcdConfig(documents, false)
	}
	if !r.hasServer() {
		r.readVariableConfigMaps(objects)
	}
	if !r.hasServer() {
		r.readEmbeddedSources(listEmbeddedSources(documents))
	}
}

// readProcfile reads lines of the form "name: etcd --flags".
func (r *fileParser) readProcfile(document yamlNode) {
	for _, entry := range document.pairs() {
		if program, args, _ := strings.Cut(entry.value.text(), " "); isEtcdProgram(program) && strings.HasPrefix(strings.TrimSpace(args), "-") {
			r.readScript(entry.value.toSource(), processContext{kind: "Procfile", indirect: true}, nil)
		}
	}
}

// decodeDocuments returns the documents of src, with line numbers that refer to the whole file. It returns none on an error.
func (r *fileParser) decodeDocuments(src source) (documents []yamlNode) {
	counter := bounded.YAMLCounter{MaxNodes: maxNodes, MaxBytes: maxExpandedBytes, MaxDepth: maxDepth, MaxKeys: maxNodes}
	for decoder := yaml.NewDecoder(strings.NewReader(r.countExpansion(strings.Repeat("\n", src.line-1)) + normalizeJSON(src.text))); r.err == nil; {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return documents
		}
		if err != nil {
			// An unquoted password that begins with * reads as an alias.
			cause := yamlAnchorName.ReplaceAllString(strings.TrimPrefix(err.Error(), "yaml: "), "anchor")
			if strings.Contains(src.text, "\n\t") {
				cause += " (the file has tabs where YAML may need spaces)"
			}
			r.recordError(fmt.Errorf("not valid YAML or JSON: %s", cause))
		} else if r.recordError(counter.AddDocument(&document)); r.err == nil {
			documents = append(documents, yamlNode{&document}.items()...)
		}
	}
	return nil
}

// listEmbeddedSources returns the multi-line strings at any depth of nodes.
func listEmbeddedSources(nodes []yamlNode) (sources []source) {
	for _, node := range nodes {
		if strings.Contains(node.text(), "\n") {
			sources = append(sources, node.toSource())
		}
		children := node.items()
		for _, entry := range node.pairs() {
			children = append(children, entry.value)
		}
		sources = append(sources, listEmbeddedSources(children)...)
	}
	return sources
}

// normalizeJSON rewrites JSON without what YAML lacks, such as surrogate pairs and indenting tabs. It keeps the line breaks.
// Other text stays as it is.
func normalizeJSON(text string) string {
	if !jsontext.Value(text).IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) {
		return text
	}
	return jsonString.ReplaceAllStringFunc(strings.ReplaceAll(text, "\t", " "), func(literal string) string {
		value := jsontext.Value(literal)
		_ = value.Format(jsontext.AllowInvalidUTF8(true), jsontext.EscapeForJS(true)) // It is part of valid JSON.
		return string(value)
	})
}

// yamlNode is a node of a YAML tree. Looking up a missing key returns an absent node.
type yamlNode struct{ *yaml.Node }

type yamlEntry struct {
	key   string
	value yamlNode
	line  int
}

func resolveAlias(n *yaml.Node) yamlNode {
	if n.Alias != nil {
		return yamlNode{n.Alias}
	}
	return yamlNode{n}
}

func (n yamlNode) isPresent() bool { return n.Node != nil && n.ShortTag() != "!!null" }

func (n yamlNode) hasKind(kind yaml.Kind) bool { return n.isPresent() && n.Kind == kind }

func (n yamlNode) text() string {
	if !n.hasKind(yaml.ScalarNode) {
		return ""
	}
	return n.Value
}

// toSource returns a scalar as a document. The text of a block scalar starts on the line after its indicator.
func (n yamlNode) toSource() source {
	switch {
	case n.Node == nil:
		return source{line: 1}
	case n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
		return source{n.text(), n.Line + 1}
	}
	return source{n.text(), n.Line}
}

func listTexts(nodes []yamlNode) []string {
	texts := []string{}
	for _, node := range nodes {
		texts = append(texts, node.text())
	}
	return texts
}

func (n yamlNode) items() []yamlNode {
	if n.Node == nil || n.Kind == yaml.MappingNode {
		return nil
	}
	items := make([]yamlNode, len(n.Content))
	for i, item := range n.Content {
		items[i] = resolveAlias(item)
	}
	return items
}

// pairs lists the entries of a mapping, merged keys first, so that the last entry with a key takes precedence.
func (n yamlNode) pairs() []yamlEntry {
	if !n.hasKind(yaml.MappingNode) {
		return nil
	}
	var merged, own []yamlEntry
	for i := 0; i+1 < len(n.Content); i += 2 {
		key, value := resolveAlias(n.Content[i]), resolveAlias(n.Content[i+1])
		if key.ShortTag() != "!!merge" {
			own = append(own, yamlEntry{key.text(), value, key.Line})
			continue
		}
		sources := append(value.items(), value)
		for j := range sources {
			merged = append(merged, sources[len(sources)-1-j].pairs()...)
		}
	}
	return append(merged, own...)
}

func (n yamlNode) lookupPath(path ...string) yamlNode {
	for _, key := range path {
		var found yamlNode
		for _, p := range n.pairs() {
			if p.key == key {
				found = p.value
			}
		}
		n = found
	}
	return n
}
