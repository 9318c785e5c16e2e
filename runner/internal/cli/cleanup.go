package cli

import (
	"context"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/container"
)

// removeStaleResources removes what killed runs left. It contacts a container engine only if that includes containers.
func removeStaleResources(ctx context.Context) {
	if container.HasStaleResources() {
		_ = container.RemoveStaleResources(ctx) // The engine may be gone too, which must not stop this run.
	}
	framework.RemoveStaleDirectories()
}
