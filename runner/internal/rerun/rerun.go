// Package rerun runs a client-side spec of one suite under an id of another, with a proxy in front of its cluster.
package rerun

import (
	"context"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/internal/labels"
)

// Proxy is runner.Proxy, which documents the fields.
type Proxy struct {
	Name, Text                  string
	Start                       func(context.Context, *framework.Cluster) (endpoint string, options []grpc.DialOption)
	DefaultSpecs, ExcludedSpecs []string
}

var current *Proxy

// CurrentProxy returns the proxy of the spec that this process runs. It is nil unless that spec is a rerun.
func CurrentProxy() *Proxy { return current }

// RegisterSpec calls registerSpecs, and adds id to the node that has originalID. It makes proxy the current one.
func RegisterSpec(proxy Proxy, registerSpecs func(), originalID, id string) {
	current = &proxy
	hasOriginalID := func(arg any) bool {
		nodeLabels, _ := arg.(ginkgo.Labels)
		return slices.Contains(nodeLabels, labels.ID+originalID)
	}
	defer ginkgo.AddTreeConstructionNodeArgsTransformer(func(_ types.NodeType, _ ginkgo.Offset, text string, args []any) (string, []any, []error) {
		if slices.ContainsFunc(args, hasOriginalID) {
			args = append(args, ginkgo.Label(labels.ID+id))
		}
		return text, args, nil
	})()
	registerSpecs()
}
