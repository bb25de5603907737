package deepcopy

import (
	"reflect"
	"unsafe"
)

// flatSlices lists where a type has slices of strings or numbers. Most cached structs need nothing
// else copied, and such slices need neither reflection nor a walk. This halves the cost of copying
// a struct, or a list of them (BenchmarkOf).
type flatSlices []flatSlice

// A flatSlice is at an offset in its type. numberSize is the size of an element, or 0 for strings.
type flatSlice struct{ offset, numberSize uintptr }

// flatSliceOf returns the flatSlices of slice type t, or nil if it is not flat.
func (r *Rules) flatSliceOf(t reflect.Type) flatSlices {
	switch elem := t.Elem(); {
	case elem.Kind() == reflect.String && !r.copyStrings:
		return flatSlices{{numberSize: 0}}
	case isNumeric(elem):
		return flatSlices{{numberSize: elem.Size()}}
	}
	return nil
}

func isNumeric(t reflect.Type) bool {
	if t.Kind() == reflect.Array {
		return t.Len() > 0 && isNumeric(t.Elem())
	}
	return t.Kind() >= reflect.Bool && t.Kind() <= reflect.Complex128
}

// flatSlicesOf combines the flatSlices of a struct's fields. It returns nil unless all are flat.
func flatSlicesOf(fields []field) (all flatSlices) {
	for _, f := range fields {
		if f.plan.flat == nil {
			return nil
		}
		for _, s := range f.plan.flat {
			all = append(all, flatSlice{f.offset + s.offset, s.numberSize})
		}
	}
	return all
}

// copyOne is the copyFunc of a type that has only flat slices to copy.
func (f flatSlices) copyOne(_ *walk, dst, _ unsafe.Pointer) { f.detach(dst, 1, 0) }

// detach replaces the slices of n values by copies. The values start at first, size bytes apart.
func (f flatSlices) detach(first unsafe.Pointer, n, size uintptr) {
	count := 0
	for i := range n {
		for _, s := range f {
			if s.numberSize == 0 {
				count += (*sliceHeader)(unsafe.Add(first, i*size+s.offset)).len
			}
		}
	}

	// All the string slices share one allocation. Each is capped, so it cannot grow into the next.
	free := make([]string, count)
	for i := range n {
		for _, s := range f {
			at := unsafe.Add(first, i*size+s.offset)
			switch slice := (*sliceHeader)(at); {
			case slice.data == nil:
			case s.numberSize == 0:
				length := copy(free, *(*[]string)(at))
				*(*[]string)(at) = free[:length:length]
				free = free[length:]
			default:
				from := unsafe.Slice((*byte)(slice.data), uintptr(slice.len)*s.numberSize)
				to := make([]byte, len(from)) // The allocator aligns this as it would the elements.
				copy(to, from)
				*slice = sliceHeader{unsafe.Pointer(unsafe.SliceData(to)), slice.len, slice.len}
			}
		}
	}
}
