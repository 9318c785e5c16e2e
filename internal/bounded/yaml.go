package bounded

import (
	"fmt"

	"go.yaml.in/yaml/v3"
)

// YAMLCounter measures YAML documents with their aliases expanded, so that later traversals are bounded.
type YAMLCounter struct {
	// MaxNodes and MaxBytes limit the total number of nodes and the total size of scalars. They have no default.
	MaxNodes, MaxBytes int
	// MaxDepth limits nesting, and MaxKeys the size of one mapping. They have no default.
	MaxDepth, MaxKeys int

	nodeCount, byteCount int
}

// AddDocument counts a document, and returns an error as soon as a limit is exceeded.
func (c *YAMLCounter) AddDocument(document *yaml.Node) error { return c.addNode(document, 0) }

func (c *YAMLCounter) addNode(node *yaml.Node, depth int) error {
	c.nodeCount++
	c.byteCount += len(node.Value)
	switch {
	case depth > c.MaxDepth:
		return fmt.Errorf("line %d: YAML is nested deeper than the limit of %d levels", node.Line, c.MaxDepth)
	case c.nodeCount > c.MaxNodes || c.byteCount > c.MaxBytes:
		return fmt.Errorf("with its aliases expanded, the YAML exceeds the limit of %d nodes or %d MiB", c.MaxNodes, c.MaxBytes>>20)
	case node.Kind == yaml.MappingNode && len(node.Content)/2 > c.MaxKeys:
		return fmt.Errorf("line %d: a mapping has more keys than the limit of %d", node.Line, c.MaxKeys)
	case node.Alias != nil:
		return c.addNode(node.Alias, depth+1)
	}
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 0 && child.Kind == yaml.MappingNode {
			return fmt.Errorf("line %d: a mapping is used as a key", child.Line)
		}
		if err := c.addNode(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}
