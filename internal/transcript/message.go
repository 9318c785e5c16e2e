package transcript

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const (
	// maxMessageBytes is the length of a formatted message after which its remaining fields are left out.
	maxMessageBytes = 500
	// maxValueBytes is how much of a key, a value or a string is shown.
	maxValueBytes = 80
)

var (
	secretFields = []protoreflect.Name{"password", "hashedPassword", "token"}
	// constantFields are the same in every response of a member, and would only lengthen the lines.
	constantFields = []protoreflect.Name{"cluster_id", "member_id"}
)

// formatMessage formats a message on one line, in time that does not depend on its size.
func formatMessage(message any, keyPrefix string) string {
	typed, ok := message.(proto.Message)
	if !ok {
		return fmt.Sprintf("(%T)", message)
	}
	f := messageFormatter{keyPrefix: []byte(keyPrefix)}
	f.writeMessage(typed.ProtoReflect())
	return f.String()
}

type messageFormatter struct {
	strings.Builder
	keyPrefix []byte
}

func (f *messageFormatter) writeMessage(message protoreflect.Message) {
	fields := message.Descriptor().Fields()
	// Bytes are shown only beside a key, which excludes the chunks of a snapshot with their password hashes.
	showsBytes := false
	if key := fields.ByName("key"); key != nil && key.Kind() == protoreflect.BytesKind {
		showsBytes = bytes.HasPrefix(message.Get(key).Bytes(), f.keyPrefix)
	}
	f.WriteString("{")
	defer f.WriteString("}")
	separator := ""
	for i := range fields.Len() {
		field := fields.Get(i)
		if !message.Has(field) || slices.Contains(constantFields, field.Name()) {
			continue
		}
		value, count := message.Get(field), 1
		if field.IsList() {
			count = value.List().Len()
		}
		for index := range count {
			if f.Len() > maxMessageBytes {
				f.WriteString(separator + "…")
				return
			}
			f.WriteString(separator + string(field.Name()) + ":")
			if separator = " "; field.IsList() {
				f.writeValue(field, value.List().Get(index), showsBytes)
			} else {
				f.writeValue(field, value, showsBytes)
			}
		}
	}
}

func (f *messageFormatter) writeValue(field protoreflect.FieldDescriptor, value protoreflect.Value, showsBytes bool) {
	switch kind := field.Kind(); {
	case slices.Contains(secretFields, field.Name()) || field.IsMap():
		f.WriteString("(hidden)")
	case kind == protoreflect.MessageKind:
		f.writeMessage(value.Message())
	case kind == protoreflect.BytesKind && !showsBytes:
		fmt.Fprintf(f, "(%d bytes)", len(value.Bytes()))
	case kind == protoreflect.BytesKind:
		content := value.Bytes()
		if fmt.Fprintf(f, "%q", content[:min(len(content), maxValueBytes)]); len(content) > maxValueBytes {
			fmt.Fprintf(f, "…(%d bytes)", len(content))
		}
	case kind == protoreflect.StringKind:
		fmt.Fprintf(f, "%.*q", maxValueBytes, value.String())
	case kind == protoreflect.EnumKind && field.Enum().Values().ByNumber(value.Enum()) != nil:
		f.WriteString(string(field.Enum().Values().ByNumber(value.Enum()).Name()))
	default:
		f.WriteString(value.String())
	}
}
