package deepcopy

import (
	"reflect"
	"unsafe"
)

// flatSlices lists where a type has slices of strings or numbers. Most cached structs need nothing
// else copied, and such slices need neither reflection nor a walk. This halves the cost of copying
// a struct, or a list of them (BenchmarkOf).
type flatSlices struct {
	ofStrings []uintptr // ofStrings holds offsets into the type.
	ofNumbers []numberSlice
}

// A numberSlice is a slice whose elements have no pointers.
type numberSlice struct{ offset, elemSize uintptr }

// flatSliceOf returns the flatSlices of slice type t, or nil if it is not flat.
func (r *Rules) flatSliceOf(t reflect.Type) *flatSlices {
	switch elem := t.Elem(); {
	case elem.Kind() == reflect.String && !r.copyStrings:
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

// flatSlicesOf combines the flatSlices of a struct's fields, or returns nil if any field is not
// flat.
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

// copyOne is the copyFunc of a type that has only flat slices to copy.
func (f *flatSlices) copyOne(_ *walk, dst, _ unsafe.Pointer) { f.detach(dst, 1, 0) }

// detach replaces the slices of n values by copies. The values start at first, size bytes apart.
func (f *flatSlices) detach(first unsafe.Pointer, n, size uintptr) {
	count := 0
	for i := range n {
		for _, offset := range f.ofStrings {
			count += len(*(*[]string)(unsafe.Add(first, i*size+offset)))
		}
	}

	// All the string slices share one allocation. Each is capped, so that it cannot grow into the
	// next.
	free := make([]string, count)
	for i := range n {
		value := unsafe.Add(first, i*size)
		for _, offset := range f.ofStrings {
			if slice := (*[]string)(unsafe.Add(value, offset)); *slice != nil {
				length := copy(free, *slice)
				*slice = free[:length:length]
				free = free[length:]
			}
		}
		for _, s := range f.ofNumbers {
			if slice := (*sliceHeader)(unsafe.Add(value, s.offset)); slice.data != nil {
				from := unsafe.Slice((*byte)(slice.data), uintptr(slice.len)*s.elemSize)
				to := make([]byte, len(from)) // The allocator aligns this as it would the elements.
				copy(to, from)
				*slice = sliceHeader{unsafe.Pointer(unsafe.SliceData(to)), slice.len, slice.len}
			}
		}
	}
}
