package apiserver

import (
	"cmp"
	"context"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/etcd3"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"
)

// Options replace parts of a store.
type Options struct {
	// Codec encodes objects. The default is Codec().
	Codec runtime.Codec
	// Transformer transforms stored values. The default leaves them unchanged.
	Transformer value.Transformer
	// Compactor reports the compacted revision. The default is none.
	Compactor etcd3.Compactor
	// ReverseKeyFunc names the object of a deletion event that has no previous value. The default is ParseKey.
	ReverseKeyFunc storage.ReverseKeyFunc
	// Kubernetes makes the store's reads and transactions. The default is NewKubernetesClient(client).
	Kubernetes kubernetes.Interface
}

// NewKubernetesClient returns the Kubernetes interface of client.
func NewKubernetesClient(client *clientv3.Client) kubernetes.Interface {
	return &kubernetes.Client{Client: client}
}

// OpenStore creates the etcd-backed store of the Pods under prefix. It closes with the client.
func OpenStore(client *clientv3.Client, prefix string, options Options) (PodStore, error) {
	if options.Codec == nil {
		options.Codec = Codec()
	}
	if options.Transformer == nil {
		options.Transformer = identity.NewEncryptCheckTransformer()
	}
	if options.ReverseKeyFunc == nil {
		options.ReverseKeyFunc = ParseKey
	}
	wrapped := &kubernetes.Client{Client: client, Kubernetes: cmp.Or(options.Kubernetes, NewKubernetesClient(client))}
	versioner := storage.APIObjectVersioner{}
	store, err := etcd3.New(wrapped, options.Compactor, options.Codec, NewPod, NewPodList, options.ReverseKeyFunc, prefix, ResourcePrefix, Resource, options.Transformer,
		etcd3.NewDefaultLeaseManagerConfig(), etcd3.NewDefaultDecoder(options.Codec, versioner), versioner)
	if err != nil {
		return PodStore{}, err
	}
	context.AfterFunc(client.Ctx(), store.Close)
	return PodStore{store}, nil
}

// AdvanceRevision raises the revision without changing a Pod, as a write to another resource does.
func AdvanceRevision(ctx context.Context, client *clientv3.Client, prefix string) (revision int64, err error) {
	var expected int64
	for {
		response, err := RetryCall(ctx, func(bool) (kubernetes.PutResponse, error) {
			return NewKubernetesClient(client).OptimisticPut(ctx, prefix+"others/key", []byte("x"), expected, kubernetes.PutOptions{GetOnFailure: true})
		})
		if err != nil || response.Succeeded {
			return response.Revision, err
		}
		if response.KV.GetModRevision() == expected {
			return 0, fmt.Errorf("an update on condition of revision %d was refused, though the key is at that revision", expected)
		}
		expected = response.KV.GetModRevision()
	}
}

// ReadCompactionVersion returns the version of compact_rev_key, which is the number of compactions by API servers.
func ReadCompactionVersion(ctx context.Context, client *clientv3.Client) (int64, error) {
	response, err := client.Get(ctx, "compact_rev_key")
	if err != nil || len(response.Kvs) == 0 {
		return 0, err
	}
	return response.Kvs[0].Version, nil
}

// CompactHistory compacts as an API server does, which takes one write.
func CompactHistory(ctx context.Context, client *clientv3.Client, revision int64) error {
	version, err := ReadCompactionVersion(ctx, client)
	if err != nil {
		return err
	}
	_, _, compacted, err := etcd3.Compact(ctx, client, version, revision)
	if err == nil && compacted != revision {
		return fmt.Errorf("the compaction to revision %d lost its turn, to one at %d", revision, compacted)
	}
	return err
}
