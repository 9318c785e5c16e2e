package report

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/text"
)

// MaxShards is the maximum number of shards of a run.
const MaxShards = 1000

// The limits on a report. A few bytes of JSON can take hundreds once decoded, so its size alone bounds nothing.
const (
	maxBytes = 128 << 20
	maxDepth = 32
	// maxContainerLength applies to each array and object, and maxArrayElements to all arrays together.
	maxContainerLength = 100_000
	maxArrayElements   = 1_000_000
	maxTokens          = 15_000_000
	maxSpecs           = 20_000
	// maxMatchCost bounds the work of matching every waiver's glob against every id.
	maxMatchCost = 2_000_000_000
)

// interruptedMessage is all that marks a spec that was not run in a report without the field "notRun".
const interruptedMessage = "not run: the run was interrupted"

// Ids name artifact directories, so they must be safe as file names.
var idPattern = regexp.MustCompile(`^[a-z0-9][a-z0-9._+-]*$`)

// maxIDLength is not part of idPattern, because a counted repetition takes each process 1 ms to compile.
const maxIDLength = 255

// ResolvePath returns the path of report.json, given that file or its directory.
func ResolvePath(path string) string {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return filepath.Join(path, JSONFile)
	}
	return path
}

// Read reads a report.json, or the one in a directory. Its verdict is not checked: see verdict.Finalize.
func Read(path string) (*Report, error) {
	path = ResolvePath(path)
	data, err := text.ReadFile(path, maxBytes)
	if err != nil {
		return nil, err
	}
	r, err := Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

// Parse decodes and validates the content of a report.json.
func Parse(data []byte) (*Report, error) {
	if err := checkJSONLimits(data); err != nil {
		return nil, err
	}
	var r Report
	err := json.Unmarshal(data, &r, jsontext.AllowInvalidUTF8(true))
	if err != nil { // A newer schema may give a field another type, which is then not the cause to report.
		var header struct {
			Schema int `json:"schema"`
		}
		_ = json.Unmarshal(data, &header)
		r.Schema = header.Schema
	}
	switch {
	case r.Schema > Schema:
		return nil, fmt.Errorf("schema %d is newer than this program reads (%d): upgrade etcdconform", r.Schema, Schema)
	case err != nil:
		return nil, fmt.Errorf("not an etcdconform report: %w", err)
	case r.Schema != Schema || len(r.Specs) == 0:
		return nil, errors.New(`not an etcdconform report: it lacks "schema" or "specs"`)
	}
	if err := errors.Join(r.Shards.validate(), validateSpecs(r.Specs), CheckSize(r.Specs, r.Waivers)); err != nil {
		return nil, err
	}
	for i, spec := range r.Specs {
		r.Specs[i].NotRun = spec.State == outcome.Error && (spec.NotRun || spec.Message == interruptedMessage)
	}
	return &r, nil
}

// checkJSONLimits scans data without decoding it. It leaves syntax errors to the decoder, which stops at the same one.
func checkJSONLimits(data []byte) error {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowInvalidUTF8(true))
	for tokenCount, elementCount := 0, 0; ; tokenCount++ {
		kind, length := decoder.StackIndex(decoder.StackDepth())
		token, err := decoder.ReadToken()
		if err != nil {
			return nil //nolint:nilerr // See the function's comment.
		}
		if kind == jsontext.KindBeginArray && token.Kind() != jsontext.KindEndArray {
			elementCount++
		}
		switch {
		case decoder.StackDepth() > maxDepth:
			return fmt.Errorf("it is nested deeper than the limit of %d levels", maxDepth)
		case length > maxContainerLength:
			return fmt.Errorf("an array or object is longer than the limit of %d values", maxContainerLength)
		case elementCount > maxArrayElements || tokenCount > maxTokens:
			return fmt.Errorf("it exceeds the limit of %d array elements or %d JSON tokens", maxArrayElements, maxTokens)
		}
	}
}

// CheckSize returns an error if there are too many specs, or if matching the waivers against them would take too long.
func CheckSize(specs []Spec, waivers []Waiver) error {
	const overheadPerString = 8
	var idBytes, globBytes int64
	for _, spec := range specs {
		idBytes += int64(len(spec.ID)) + overheadPerString
	}
	for _, waiver := range waivers {
		globBytes += int64(len(waiver.Spec)) + overheadPerString
	}
	if len(specs) > maxSpecs {
		return fmt.Errorf("%d specs exceed the limit of %d", len(specs), maxSpecs)
	}
	if idBytes*globBytes > maxMatchCost {
		return fmt.Errorf("%d waivers for %d specs exceed the limit on the cost of matching them", len(waivers), len(specs))
	}
	return nil
}

func (s *Shards) validate() error {
	if s == nil {
		return nil
	}
	if len(s.Held) == 0 || len(s.Held) > s.Count || s.Count > MaxShards || slices.Min(s.Held) < 1 || slices.Max(s.Held) > s.Count {
		return errors.New(`"shards" names no part of a run`)
	}
	return nil
}

func validateSpecs(specs []Spec) error {
	seen := map[string]bool{}
	for _, spec := range specs {
		switch {
		case len(spec.ID) > maxIDLength || !idPattern.MatchString(spec.ID):
			return fmt.Errorf("%.100q is not a spec's id", spec.ID)
		case seen[spec.ID]:
			return fmt.Errorf("spec %s appears twice", spec.ID)
		case !slices.Contains([]outcome.State{outcome.Passed, outcome.Failed, outcome.Known, outcome.Skipped, outcome.Error}, spec.State):
			return fmt.Errorf("spec %s has the unknown state %.100q", spec.ID, spec.State)
		case spec.Evidence != "" && (!fs.ValidPath(spec.Evidence) || !strings.HasPrefix(spec.Evidence+"/", ArtifactDirectory+"/"+spec.ID+"/")):
			return fmt.Errorf("the evidence of spec %s is outside its directory", spec.ID)
		}
		seen[spec.ID] = true
	}
	return nil
}
