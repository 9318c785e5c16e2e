package waiver

import (
	"bytes"
	"regexp"
	"regexp/syntax"

	"go.yaml.in/yaml/v3"

	"github.com/etcdconform/etcdconform/internal/bounded"
)

// The limits on a waiver file.
const (
	maxBytes     = 256 << 10
	maxWaivers   = 1000
	maxGlobBytes = 255
	// maxPatternSize applies to each regular expression, and maxTotalPatternSize to all together. The unit is roughly
	// one instruction of the compiled program.
	maxPatternSize      = 10_000
	maxTotalPatternSize = 100_000
	// unicodeClassSize is charged for each Unicode class or range, which is slow to parse and large to store.
	unicodeClassSize = 1000
)

var unicodeClass = regexp.MustCompile(`\\[pP]|-(?:\\x\{|[^[:ascii:]])`)

// checkYAMLLimits bounds the cost of decoding data. It leaves syntax errors to the decoder, which stops at the same one.
func checkYAMLLimits(data []byte) error {
	counter := bounded.YAMLCounter{MaxNodes: 50_000, MaxBytes: 1 << 20, MaxDepth: 16, MaxKeys: 16}
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if decoder.Decode(&document) != nil {
			return nil //nolint:nilerr // See the function's comment.
		}
		if err := counter.AddDocument(&document); err != nil {
			return err
		}
	}
}

// estimatePatternSize returns the size of a regular expression without compiling it.
func estimatePatternSize(pattern string) (int, error) {
	classSize := unicodeClassSize * len(unicodeClass.FindAllStringIndex(pattern, -1))
	if size := classSize + len(pattern); size > maxPatternSize {
		return size, nil
	}
	tree, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return 0, err
	}
	return classSize + countInstructions(tree), nil
}

func countInstructions(tree *syntax.Regexp) int {
	if tree.Op == syntax.OpLiteral {
		return len(tree.Rune)
	}
	count := 0
	for _, child := range tree.Sub {
		count += countInstructions(child)
	}
	return 1 + count*max(1, tree.Min, tree.Max)
}
