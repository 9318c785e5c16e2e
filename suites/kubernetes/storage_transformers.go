package kubernetes

import (
	"context"
	"errors"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"
)

var errInjected = errors.New("bits flipped")

// faultInjectingCodec fails to decode while failing is set.
type faultInjectingCodec struct {
	runtime.Codec
	failing atomic.Bool
}

func (c *faultInjectingCodec) Decode(data []byte, kind *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	if c.failing.Load() {
		return nil, nil, errInjected
	}
	return c.Codec.Decode(data, kind, into)
}

type failingTransformer struct{ value.Transformer }

func (failingTransformer) TransformFromStorage(context.Context, []byte, value.Context) ([]byte, bool, error) {
	return nil, false, errInjected
}

// replaceableTransformer lets a test swap a transformer that the store keeps in a private field.
type replaceableTransformer struct {
	current atomic.Pointer[value.Transformer]
}

func (r *replaceableTransformer) replaceTransformer(transformer value.Transformer) (restore func()) {
	before := r.current.Swap(&transformer)
	return func() { r.current.Store(before) }
}

func (r *replaceableTransformer) TransformFromStorage(ctx context.Context, data []byte, key value.Context) ([]byte, bool, error) {
	return (*r.current.Load()).TransformFromStorage(ctx, data, key)
}

func (r *replaceableTransformer) TransformToStorage(ctx context.Context, data []byte, key value.Context) ([]byte, error) {
	return (*r.current.Load()).TransformToStorage(ctx, data, key)
}
