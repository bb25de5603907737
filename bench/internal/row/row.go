// Package row is the value that every benchmark caches.
package row

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"
)

const (
	// Size is the usual size of a Row, as msgpack.
	Size = 300
	// MinSize is about the size of a Row with no Bio.
	MinSize = 100
)

// A Row is a record such as a service reads from its database.
type Row struct {
	ID      int64
	Name    string
	Email   string
	Created time.Time
	Active  bool
	Roles   []string
	Bio     string
}

// New returns the row with id, of about size bytes as msgpack.
func New(id int64, size int) Row {
	number := strconv.FormatInt(id, 10)
	return Row{
		ID:      id,
		Name:    "User " + number,
		Email:   "u" + number + "@example.com",
		Created: time.Unix(1_700_000_000+id%1_000_000, 0),
		Active:  true,
		Roles:   []string{"read", "edit"},
		Bio:     letters(uint64(id), size-MinSize),
	}
}

// letters returns random text, so that no library gains from compression.
func letters(seed uint64, n int) string {
	const alphabet = "abcdefghijklmnopqrstuvwxyz ,.-AE"
	random := rand.NewPCG(seed, 1)
	var text strings.Builder
	text.Grow(max(n, 0))
	for text.Len() < n {
		for bits, i := random.Uint64(), 0; i < 12 && text.Len() < n; bits, i = bits>>5, i+1 {
			text.WriteByte(alphabet[bits&31])
		}
	}
	return text.String()
}

// Check returns an error unless r is the row with id.
func (r *Row) Check(id int64) error {
	if r.ID != id || !r.Active {
		return fmt.Errorf("asked for row %d and got row %d", id, r.ID)
	}
	return nil
}

// IDs returns n consecutive ids.
func IDs(first int64, n int) []int64 {
	ids := make([]int64, n)
	for i := range ids {
		ids[i] = first + int64(i)
	}
	return ids
}

// CheckAll returns an error unless rows has the row of each of ids.
func CheckAll(rows map[int64]Row, ids []int64) error {
	for _, id := range ids {
		r := rows[id]
		if err := r.Check(id); err != nil {
			return err
		}
	}
	return nil
}

// Many returns the rows with ids.
func Many(ids []int64, size int) map[int64]Row {
	rows := make(map[int64]Row, len(ids))
	for _, id := range ids {
		rows[id] = New(id, size)
	}
	return rows
}

// Load is a loader that answers at once, with a row of the usual Size.
func Load(_ context.Context, id int64) (Row, error) { return New(id, Size), nil }

// LoadMany is Load for a batch.
func LoadMany(_ context.Context, ids []int64) (map[int64]Row, error) { return Many(ids, Size), nil }
