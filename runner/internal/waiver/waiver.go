// Package waiver reads the failures that a user has decided to accept. docs/reports.md describes the file.
package waiver

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/etcdconform/etcdconform/runner/internal/text"
)

const schema = 1

// Waiver accepts one way of failing, for the specs that a glob names.
type Waiver struct {
	// Spec is a glob on ids.
	Spec string `yaml:"spec"`
	// Failure is a regular expression that is searched for in the message of each violation.
	Failure string `yaml:"failure"`
	// Reason says why the failure is acceptable. All three fields are required.
	Reason string `yaml:"reason"`

	failure *regexp.Regexp
}

// matches reports whether w accepts this failure of this spec.
func (w Waiver) matches(id, message string) bool {
	matchesID, _ := path.Match(w.Spec, id) // The glob was checked when it was read.
	return matchesID && w.failure.MatchString(message)
}

// FindMatches returns the indexes of the waivers that accept this failure of this spec.
func FindMatches(waivers []Waiver, id, message string) (indexes []int) {
	for i, w := range waivers {
		if w.matches(id, message) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// Read reads a waiver file.
func Read(path string) ([]Waiver, error) {
	data, err := text.ReadFile(path, maxBytes)
	if err != nil {
		return nil, err
	}
	waivers, err := Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return waivers, nil
}

type waiverFile struct {
	Schema  int       `yaml:"schema"`
	Waivers []*Waiver `yaml:"waivers"`
}

// Parse reads the content of a waiver file.
func Parse(data []byte) ([]Waiver, error) {
	if err := checkYAMLLimits(data); err != nil {
		return nil, err
	}
	var content waiverFile
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	err := decoder.Decode(&content)
	switch {
	case content.Schema > schema: // Before err, since a newer file is likely to have fields unknown here.
		return nil, fmt.Errorf("schema %d is newer than this program reads (%d): upgrade etcdconform", content.Schema, schema)
	case err != nil && !errors.Is(err, io.EOF):
		return nil, fmt.Errorf(`%s (expected "schema" and a list "waivers" of "spec", "failure" and "reason")`, text.Truncate(text.JoinLines(err.Error()), 1000))
	case content.Schema != schema:
		return nil, fmt.Errorf(`the line "schema: %d" is missing`, schema)
	case len(content.Waivers) > maxWaivers:
		return nil, fmt.Errorf("%d waivers exceed the limit of %d", len(content.Waivers), maxWaivers)
	}
	if err := checkNoMoreDocuments(decoder); err != nil {
		return nil, err
	}
	waivers := make([]Waiver, len(content.Waivers))
	remainingSize := maxTotalPatternSize
	for i, w := range content.Waivers {
		if err := w.compilePattern(&remainingSize); err != nil {
			return nil, fmt.Errorf("waiver %d: %w", i+1, err)
		}
		waivers[i] = *w
	}
	return waivers, nil
}

func checkNoMoreDocuments(decoder *yaml.Decoder) error {
	for {
		var next *waiverFile
		err := decoder.Decode(&next)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil || next != nil {
			return errors.New("there is a second YAML document: put all waivers in one list")
		}
	}
}

// compilePattern validates w, and subtracts the size of its regular expression from remainingSize.
func (w *Waiver) compilePattern(remainingSize *int) error {
	if w == nil {
		return errors.New("it is empty")
	}
	// A YAML block scalar ends in a newline that its author did not mean.
	w.Spec, w.Failure, w.Reason = strings.TrimSpace(w.Spec), strings.Trim(w.Failure, "\n"), text.JoinLines(w.Reason)
	switch {
	case w.Spec == "":
		return errors.New(`"spec" is missing: give a spec's id, or a glob on ids`)
	case len(w.Spec) > maxGlobBytes:
		return fmt.Errorf(`"spec" is longer than the limit of %d bytes`, maxGlobBytes)
	case w.Reason == "":
		return errors.New(`"reason" is missing: say why this failure is acceptable`)
	case strings.TrimSpace(w.Failure) == "":
		return errors.New(`"failure" is missing: give a regular expression that the failure's message matches`)
	}
	if _, err := path.Match(w.Spec, ""); err != nil {
		return fmt.Errorf(`"spec" %q: %w`, w.Spec, err)
	}
	size, err := estimatePatternSize(w.Failure)
	if err != nil {
		return fmt.Errorf(`"failure": %w`, err)
	}
	if *remainingSize -= size; size > maxPatternSize || *remainingSize < 0 {
		return fmt.Errorf(`"failure": with repetitions expanded, the regular expression exceeds the size limit of %d, `+
			`or of %d for all waivers together`, maxPatternSize, maxTotalPatternSize)
	}
	w.failure, err = regexp.Compile(w.Failure)
	return err
}
