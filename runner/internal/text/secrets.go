package text

import (
	"reflect"
	"regexp"
	"sync"

	"github.com/etcdconform/etcdconform/internal/redact"
)

// processSecrets is global, like the environment that it comes from, so that no output can be written without it.
var processSecrets struct {
	sync.RWMutex
	values   []string
	redactor redact.Redactor
}

// RegisterSecrets adds values to the secrets that this process removes from all of its output.
func RegisterSecrets(values ...string) {
	processSecrets.Lock()
	defer processSecrets.Unlock()
	processSecrets.values = append(processSecrets.values, values...)
	processSecrets.redactor = redact.New(processSecrets.values...)
}

// GetRedactor returns the redactor of the registered secrets.
func GetRedactor() redact.Redactor {
	processSecrets.RLock()
	defer processSecrets.RUnlock()
	return processSecrets.redactor
}

var identifierPattern = regexp.MustCompile(`^[a-z0-9._/+-]*$`)

// SanitizeFields applies Sanitize to every string that is reachable from value through exported fields.
func SanitizeFields[T any](value *T) { ReplaceStrings(value, Sanitize) }

// ReplaceStrings applies replace to every string that is reachable from value through exported fields. It skips the
// identifiers that programs depend on, if they are well-formed: enumerations, which have a named string type, and
// fields with the tag `text:"identifier"`.
func ReplaceStrings[T any](value *T, replace func(string) string) {
	replaceInValue(reflect.ValueOf(value), false, replace)
}

func replaceInValue(value reflect.Value, isIdentifier bool, replace func(string) string) {
	replaceInCopy := func(original reflect.Value) reflect.Value {
		copied := reflect.New(original.Type()).Elem()
		copied.Set(original)
		replaceInValue(copied, false, replace)
		return copied
	}
	switch value.Kind() {
	case reflect.String:
		isIdentifier = isIdentifier || value.Type() != reflect.TypeFor[string]()
		if value.Len() > 0 && (!isIdentifier || !identifierPattern.MatchString(value.String())) {
			value.SetString(replace(value.String()))
		}
	case reflect.Pointer:
		replaceInValue(value.Elem(), false, replace)
	case reflect.Interface:
		if !value.IsNil() {
			value.Set(replaceInCopy(value.Elem()))
		}
	case reflect.Slice, reflect.Array:
		for i := range value.Len() {
			replaceInValue(value.Index(i), false, replace)
		}
	case reflect.Map:
		for _, key := range value.MapKeys() {
			element := replaceInCopy(value.MapIndex(key))
			value.SetMapIndex(key, reflect.Value{})
			value.SetMapIndex(replaceInCopy(key), element)
		}
	case reflect.Struct:
		for field, fieldValue := range value.Fields() {
			if field.IsExported() || field.Anonymous {
				replaceInValue(fieldValue, field.Tag.Get("text") == "identifier", replace)
			}
		}
	}
}
