package deepcopy

import (
	"reflect"
	"unsafe"
)

// flatSlices says where a type has slices of strings or of numbers. Most cached structs need
// nothing else copied, and these need neither reflection nor a walk. That halves the cost of
// copying a struct, and of a list of them (BenchmarkOf).
type flatSlices struct {
	ofStrings []uintptr // These are offsets in the type.
	ofNumbers []numberSlice
}

// A numberSlice is a slice whose elements have no pointers.
type numberSlice struct{ offset, elemSize uintptr }

// flatSliceOf returns the flatSlices of slice type t, or nil if it is not flat.
func (r *Rules) flatSliceOf(t reflect.Type) *flatSlices {
	switch elem := t.Elem(); {
	case elem.Kind() == reflect.String && !r.strings:
		return &flatSlices{ofStrings: []uintptr{0}}
	case isNumeric(elem):
		return &flatSlices{ofNumbers: []numberSlice{{0, elem.Size()}}}
	}
	return nil
}

func isNumeric(t reflect.Type) bool {
	if t.Kind() == reflect.Array {
		return t.Len() > 0 && isNumeric(t.Elem())
	}
	return t.Kind() >= reflect.Bool && t.Kind() <= reflect.Complex128
}

// flatSlicesOf returns the flatSlices of a struct whose given fields are to be copied, or nil if
// any of them needs more.
func flatSlicesOf(fields []field) *flatSlices {
	all := new(flatSlices)
	for _, f := range fields {
		if f.plan.flat == nil {
			return nil
		}
		for _, offset := range f.plan.flat.ofStrings {
			all.ofStrings = append(all.ofStrings, f.offset+offset)
		}
		for _, s := range f.plan.flat.ofNumbers {
			all.ofNumbers = append(all.ofNumbers, numberSlice{f.offset + s.offset, s.elemSize})
		}
	}
	return all
}

// copyOne is the copier of a type with flat slices alone.
func (f *flatSlices) copyOne(_ *walk, dst, _ unsafe.Pointer) { f.detach(dst, 1, 0) }

// detach replaces the slices of n values by copies. The values start at first, size bytes apart.
func (f *flatSlices) detach(first unsafe.Pointer, n, size uintptr) {
	count := 0
	for i := range n {
		for _, offset := range f.ofStrings {
			count += len(*(*[]string)(unsafe.Add(first, i*size+offset)))
		}
	}
	room := make([]string, count) // One allocation serves all. No slice can grow into the next.
	for i := range n {
		value := unsafe.Add(first, i*size)
		for _, offset := range f.ofStrings {
			if slice := (*[]string)(unsafe.Add(value, offset)); *slice != nil {
				length := copy(room, *slice)
				*slice = room[:length:length]
				room = room[length:]
			}
		}
		for _, s := range f.ofNumbers {
			if slice := (*sliceHeader)(unsafe.Add(value, s.offset)); slice.data != nil {
				from := unsafe.Slice((*byte)(slice.data), uintptr(slice.len)*s.elemSize)
				to := make([]byte, len(from)) // Go aligns this as it would the elements.
				copy(to, from)
				*slice = sliceHeader{unsafe.Pointer(unsafe.SliceData(to)), slice.len, slice.len}
			}
		}
	}
}
