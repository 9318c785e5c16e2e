package proxy

import (
	"fmt"
	"math/rand/v2"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// maxMessageDepth bounds the nesting of transactions.
const maxMessageDepth = 4

// fillMessage gives a random value to every field of message, and to one field of each oneof.
func fillMessage(random *rand.Rand, message protoreflect.Message, depth int) {
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		if oneof := field.ContainingOneof(); oneof != nil {
			if message.WhichOneof(oneof) != nil {
				continue
			}
			field = oneof.Fields().Get(random.IntN(oneof.Fields().Len()))
		}
		if !field.IsList() {
			message.Set(field, generateValue(random, field, message.NewField(field), depth))
			continue
		}
		if list := message.Mutable(field).List(); depth < maxMessageDepth {
			for range 2 {
				list.Append(generateValue(random, field, list.NewElement(), depth))
			}
		}
	}
	// clientv3 spells an ascending sort by key as no sort, which means the same.
	if request, ok := message.Interface().(*pb.RangeRequest); ok && request.SortTarget == pb.RangeRequest_KEY && request.SortOrder == pb.RangeRequest_ASCEND {
		request.SortOrder = pb.RangeRequest_NONE
	}
}

// generateValue returns a random value for field, whose zero value is empty.
func generateValue(random *rand.Rand, field protoreflect.FieldDescriptor, empty protoreflect.Value, depth int) protoreflect.Value {
	number := 1 + random.Int64N(1<<30)
	switch field.Kind() {
	case protoreflect.BoolKind:
		return protoreflect.ValueOfBool(random.IntN(2) == 0)
	case protoreflect.EnumKind:
		return protoreflect.ValueOfEnum(field.Enum().Values().Get(random.IntN(field.Enum().Values().Len())).Number())
	case protoreflect.Int64Kind:
		return protoreflect.ValueOfInt64(number)
	case protoreflect.Uint64Kind:
		return protoreflect.ValueOfUint64(uint64(number))
	case protoreflect.Uint32Kind:
		return protoreflect.ValueOfUint32(uint32(number))
	case protoreflect.BytesKind:
		return protoreflect.ValueOfBytes(fmt.Append(nil, field.Name(), number))
	case protoreflect.StringKind:
		// clientv3 validates peer URLs. Nothing connects to them.
		return protoreflect.ValueOfString(fmt.Sprintf("https://host-%d.invalid:1", number))
	case protoreflect.MessageKind:
		fillMessage(random, empty.Message(), depth+1)
	}
	return empty
}
