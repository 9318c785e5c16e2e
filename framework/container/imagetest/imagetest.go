// Package imagetest builds images for tests from local binaries, with no registry.
package imagetest

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/moby/moby/client"
	"github.com/testcontainers/testcontainers-go"

	"github.com/etcdconform/etcdconform/framework/container"
)

// Official is the layout of etcd's own image: a default command, and no entrypoint or shell.
const Official = `COPY etcd /usr/local/bin/etcd
CMD ["/usr/local/bin/etcd"]`

// Engine returns a client of the container engine. Without one it skips the test, or fails it if
// ETCDCONFORM_REQUIRE_ENGINE is set.
func Engine(t testing.TB) *testcontainers.DockerClient {
	t.Helper()
	if err := container.RemoveStaleResources(t.Context()); errors.Is(err, container.ErrNoEngine) && os.Getenv("ETCDCONFORM_REQUIRE_ENGINE") == "" {
		t.Skipf("SKIPPED, so containers are untested: %v", err)
	}
	engine, err := testcontainers.NewDockerClientWithOpts(t.Context())
	requireNoError(t, err)
	t.Cleanup(func() { engine.Close() })
	return engine
}

// Build makes an image FROM scratch out of Dockerfile instructions, which can COPY the executable as etcd.
// It returns the image's tag, and removes the image when the test ends.
func Build(t testing.TB, executable, instructions string) string {
	t.Helper()
	engine := Engine(t)
	program, err := os.ReadFile(executable)
	requireNoError(t, err)
	tag := "etcdconform-test:" + strings.ToLower(rand.Text())
	var archive bytes.Buffer
	files := tar.NewWriter(&archive)
	for name, content := range map[string][]byte{"etcd": program, "Dockerfile": []byte("FROM scratch\n" + instructions + "\n")} {
		requireNoError(t, files.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}))
		_, err := files.Write(content)
		requireNoError(t, err)
	}
	requireNoError(t, files.Close())

	build, err := engine.ImageBuild(t.Context(), &archive, client.ImageBuildOptions{Tags: []string{tag}, ForceRemove: true, NoCache: true})
	requireNoError(t, err)
	defer build.Body.Close()
	var log bytes.Buffer
	_, err = log.ReadFrom(build.Body)
	requireNoError(t, err)
	if _, err := engine.ImageInspect(t.Context(), tag); err != nil {
		t.Fatalf("building an image: %v\n%s", err, &log)
	}
	t.Cleanup(func() {
		_, err := engine.ImageRemove(context.Background(), tag, client.ImageRemoveOptions{Force: true, PruneChildren: true})
		requireNoError(t, err)
	})
	return tag
}

// CountResources counts the containers and networks of clusters whose directories lie under dir.
func CountResources(t testing.TB, dir string) int {
	t.Helper()
	engine, err := testcontainers.NewDockerClientWithOpts(t.Context())
	requireNoError(t, err)
	defer engine.Close()
	labelled := client.Filters{}.Add("label", container.Label)
	containers, err := engine.ContainerList(t.Context(), client.ContainerListOptions{All: true, Filters: labelled})
	requireNoError(t, err)
	networks, err := engine.NetworkList(t.Context(), client.NetworkListOptions{Filters: labelled})
	requireNoError(t, err)
	count := 0
	countIfOwned := func(labels map[string]string) {
		if strings.HasPrefix(labels[container.Label], dir) {
			count++
		}
	}
	for _, item := range containers.Items {
		countIfOwned(item.Labels)
	}
	for _, item := range networks.Items {
		countIfOwned(item.Labels)
	}
	return count
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
