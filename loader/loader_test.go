package loader_test

import (
	"context"
	"errors"
	"io"
	"maps"
	"testing"

	"github.com/corral/corral/loader"
)

func TestFromSlice(t *testing.T) {
	for _, c := range []struct {
		rows []string
		err  error
		want map[int]string
	}{
		{[]string{"bb", "a", "cc"}, nil, map[int]string{1: "a", 2: "cc"}},
		{nil, nil, nil},
		{[]string{"a"}, io.EOF, nil},
	} {
		load := loader.FromSlice(
			func(context.Context, []int) ([]string, error) { return c.rows, c.err },
			func(row string) int { return len(row) })
		if got, err := load(t.Context(), []int{1, 2, 3}); !maps.Equal(got, c.want) || !errors.Is(err, c.err) {
			t.Errorf("%q: got %v, %v; want %v, %v", c.rows, got, err, c.want, c.err)
		}
	}
}
