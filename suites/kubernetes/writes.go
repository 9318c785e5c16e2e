package kubernetes

import (
	"context"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage"

	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/kubernetes/internal/apiserver"
)

func registerWritesSpecs() {
	Describe("The API server's writes", func() {
		It("return the resource version that is stored, also beside other writes and under a reused name", ID("kubernetes.write.resource-version"), ClientSide, func(ctx SpecContext) {
			s := startAPIServer(ctx, newClusterConfig(1))
			var group errgroup.Group
			for i := range 12 {
				group.Go(func() error { return repeatPodLifecycle(ctx, s.direct, fmt.Sprint("pod-", i)) })
			}
			Expect(group.Wait()).To(Succeed())
		})
	})
}

// repeatPodLifecycle creates, updates and deletes one Pod ten times, and reads back each write.
func repeatPodLifecycle(ctx context.Context, api apiserver.PodStore, name string) error {
	for iteration := 1; iteration <= 10; iteration++ {
		readBack := func(write string, written *example.Pod, err error) error {
			var stored example.Pod
			if err == nil {
				err = api.Get(ctx, apiserver.FormatKey(name), storage.GetOptions{}, &stored)
			}
			if err == nil && stored.ResourceVersion != written.ResourceVersion {
				return fmt.Errorf("%s %d of %s returned the resource version %s, but the object is stored at %s, so a client's next update would conflict",
					write, iteration, name, written.ResourceVersion, stored.ResourceVersion)
			}
			return err
		}
		pod, err := api.CreatePod(ctx, name, nil, 0)
		if err := readBack("creation", pod, err); err != nil {
			return err
		}
		pod, err = api.UpdateAnnotations(ctx, name, func(annotations map[string]string) error { annotations["changed"] = "yes"; return nil })
		if err := readBack("update", pod, err); err != nil {
			return err
		}
		if err := api.DeletePod(ctx, name); err != nil {
			return err
		}
	}
	return nil
}
