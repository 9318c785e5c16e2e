package cli

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/framework/binaries"
)

func TestVersionsBecomeImagesBesideAnImageOnMacOS(t *testing.T) {
	resolver := binaries.Resolver{Env: []string{"A=b"}, Images: func(_ context.Context, ref, _ string, env ...string) (binaries.Binary, error) {
		require.Equal(t, []string{"A=b"}, env)
		return binaries.Binary{Path: "/etcd", Image: ref}, nil
	}}
	require.NoError(t, adaptResolverToImages(&resolver, "linux", "image:a", "3.6", "./etcd"))
	require.NoError(t, adaptResolverToImages(&resolver, "darwin", "embedded", "3.6", ""))
	require.False(t, resolver.VersionsAsImages)

	require.NoError(t, adaptResolverToImages(&resolver, "darwin", "image:a", "3.6.4", ""))
	binary, err := resolver.Resolve(t.Context(), "3.6.4")
	require.NoError(t, err)
	require.Equal(t, "gcr.io/etcd-development/etcd:v3.6.4", binary.Image)
	for _, source := range []string{"embedded", "./etcd"} {
		require.ErrorContains(t, adaptResolverToImages(&resolver, "darwin", source, "image:a"), source+" is for darwin")
	}
}
