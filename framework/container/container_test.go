package container_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/moby/moby/client"
	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/container"
	"github.com/etcdconform/etcdconform/framework/container/imagetest"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
)

var resolver = binaries.Resolver{Images: container.Find}

func buildImage(t *testing.T, version, instructions string) binaries.Binary {
	t.Helper()
	imagetest.Engine(t)
	local := etcdtest.Binary(t, version)
	binary, err := resolver.Resolve(t.Context(), "image:"+imagetest.Build(t, local.Path, instructions))
	require.NoError(t, err)
	require.Equal(t, local.Version, binary.Version)
	return binary
}

func TestClusterSurvivesFaultsAndAnImageSwap(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	before, after := buildImage(t, "3.6", imagetest.Official), buildImage(t, "3.7", imagetest.Official)
	c := etcdtest.Start(t, framework.Config{Members: 3, Binary: before, Runtime: container.Runtime{}, Faults: true})
	_, err := c.Client().Put(ctx, "key", "value")
	require.NoError(t, err)

	engine := imagetest.Engine(t)
	members, err := engine.ContainerList(ctx, client.ContainerListOptions{Filters: client.Filters{}.Add("label", container.Label+"="+c.Dir())})
	require.NoError(t, err)
	require.Len(t, members.Items, 3)
	for _, member := range members.Items {
		require.NotEmpty(t, member.Ports)
		for _, port := range member.Ports {
			require.True(t, port.IP.IsLoopback(), "published on %s", port.IP)
		}
	}

	isolated, err := c.Leader(ctx)
	require.NoError(t, err)
	require.NoError(t, c.Isolate(ctx, isolated))
	successor, err := c.Leader(ctx)
	require.NoError(t, err)
	require.NotSame(t, isolated, successor)
	status, err := isolated.Status(ctx)
	require.NoError(t, err, "clients still reach an isolated member")
	require.Zero(t, status.Leader)
	require.NoError(t, c.Heal(ctx))
	require.NoError(t, isolated.AwaitReady(ctx))
	require.ErrorIs(t, c.Cut(ctx, isolated, successor), framework.ErrUnsupported)

	require.NoError(t, successor.Pause(ctx))
	require.NoError(t, successor.Resume())
	require.NoError(t, isolated.Kill())
	require.NoError(t, isolated.Start(ctx))

	require.NoError(t, c.Roll(ctx, after))
	for _, m := range c.Members() {
		versions, err := m.Versions(ctx)
		require.NoError(t, err)
		require.Equal(t, after.Version.String(), versions.Server)
		read, err := m.Client().Get(ctx, "key")
		require.NoError(t, err)
		require.Len(t, read.Kvs, 1)
		require.Contains(t, m.Logs(), before.Version.String())
	}
	require.NoError(t, c.Close())
	require.Zero(t, imagetest.CountResources(t, c.Dir()))
}

func TestVendorImageRunsBesideALocalBinary(t *testing.T) {
	t.Parallel()
	vendor := buildImage(t, "3.7", `COPY etcd /opt/vendor/bin/etcd
ENV PATH=/opt/vendor/bin ETCD_DATA_DIR=/nowhere
USER 1001
ENTRYPOINT ["/opt/vendor/wrapper.sh"]`)
	require.Equal(t, "/opt/vendor/bin/etcd", vendor.Path)
	c, err := framework.New(t.Context(), framework.Config{Members: 2, Binary: vendor, Runtime: container.Runtime{Base: vendor.Image}})
	require.NoError(t, err)
	defer func() { require.NoError(t, c.Close()) }()
	c.Member(1).Binary = etcdtest.Binary(t, "3.6")
	require.NoError(t, c.StartAll(t.Context()))

	require.NoError(t, c.Member(0).Kill())
	c.Member(0).Settings["no-such-setting"] = "1"
	exit, err := c.Member(0).StartRefused(t.Context())
	require.NoError(t, err)
	require.Contains(t, exit.Reason, "no-such-setting")
}

func TestUnusableImagesNameTheCause(t *testing.T) {
	t.Parallel()
	imagetest.Engine(t)
	registry := httptest.NewServer(http.NotFoundHandler())
	defer registry.Close()
	_, err := resolver.Resolve(t.Context(), "image:"+strings.TrimPrefix(registry.URL, "http://")+"/etcd:none")
	require.ErrorContains(t, err, "no such image")

	_, err = resolver.Resolve(t.Context(), "image:"+imagetest.Build(t, "container_test.go", "COPY etcd /readme"))
	require.ErrorContains(t, err, "etcd: file does not exist in any of")
	_, err = resolver.Resolve(t.Context(), "image:"+imagetest.Build(t, "container_test.go", imagetest.Official))
	require.ErrorContains(t, err, "/usr/local/bin/etcd is not etcd")
}

func ExampleRuntime() {
	ctx := context.Background()
	resolver := binaries.Resolver{Images: container.Find}
	image, err := resolver.Resolve(ctx, "image:vendor/etcd:candidate")
	if errors.Is(err, container.ErrNoEngine) {
		return
	} else if err != nil {
		panic(err)
	}
	c, err := framework.Start(ctx, framework.Config{Members: 3, Binary: image, Runtime: container.Runtime{}})
	if err != nil {
		panic(err)
	}
	defer c.Close()
	fmt.Println(c.Endpoints())
}
