package cache

import (
	"reflect"
	"slices"
	"time"

	"github.com/corral/corral/internal/l2"
)

// maxEmptyDepth bounds the search through a value, which may contain a cycle of pointers.
const maxEmptyDepth = 16

// addAbsenceTag adds the tag l2.Absence to an entry whose value stands for "no row", and reports
// whether it did. A follower deletes that tag when a row is inserted.
func (c *Cache[K, V]) addAbsenceTag(e *entry[V]) bool {
	// An uncopyable value is still the loader's, so it must not be read.
	if !c.tagging.Tagged || e.uncopyable || e.hasAbsenceTag() || !standsForNoRow(reflect.ValueOf(&e.value)) {
		return false
	}
	e.tags = slices.Concat(e.tags, l2.AbsenceTag)
	return true
}

func (e *entry[V]) hasAbsenceTag() bool { return slices.Contains(e.tags, l2.AbsenceTag[0]) }

// standsForNoRow reports whether v is what a loader returns for "no row" if it returns no error: a
// nil pointer or interface, an empty struct, or a pointer to one of those. Any tags that such a
// value has were made from zeros, so they do not name the row that may come.
func standsForNoRow(v reflect.Value) bool {
	for range maxEmptyDepth {
		if v.Kind() != reflect.Pointer && v.Kind() != reflect.Interface {
			return v.Kind() == reflect.Struct && isEmpty(v, maxEmptyDepth)
		}
		if v.IsNil() {
			return true
		}
		v = v.Elem()
	}
	return false
}

// isEmpty is like IsZero, but it gives one answer for a value before and after it is encoded and
// decoded, which may make a slice non-nil or give a time another zone.
func isEmpty(v reflect.Value, depth int) bool {
	switch v.Kind() {
	case reflect.Slice, reflect.Map:
		return v.Len() == 0
	case reflect.Pointer, reflect.Interface:
		return v.IsNil() || depth > 0 && isEmpty(v.Elem(), depth-1)
	case reflect.Struct:
		return isEmptyStruct(v, depth)
	}
	return v.IsZero()
}

// isEmptyStruct looks only at the exported fields if there are any, because the others may be
// bookkeeping, as in a protobuf message.
func isEmptyStruct(v reflect.Value, depth int) bool {
	if v.Type() == reflect.TypeFor[time.Time]() && v.CanInterface() {
		t, _ := reflect.TypeAssert[time.Time](v)
		return t.IsZero()
	}
	anyExported := false
	for i := range v.NumField() {
		field := v.Field(i)
		exported := field.CanInterface()
		if (exported || v.Type().Field(i).Anonymous) && !isEmpty(field, depth) {
			return false
		}
		anyExported = anyExported || exported
	}
	return anyExported || v.IsZero()
}
