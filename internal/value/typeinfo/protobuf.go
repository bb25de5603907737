package typeinfo

import (
	"reflect"
	"strings"
)

// IsMessage reports whether t is the struct of a generated protobuf message.
func IsMessage(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.NumField() > 0 && isMessageState(t.Field(0).Type)
}

// isMessageState reports whether t is what every message begins with. It points to
// descriptors, which belong to the whole process.
func isMessageState(t reflect.Type) bool {
	return t.Name() == "MessageState" && strings.HasPrefix(t.PkgPath(), "google.golang.org/protobuf/")
}
