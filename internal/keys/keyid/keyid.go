// Package keyid hashes the text of a key or a tag to a 64-bit ID. L1, the invalidation log and
// notifications name keys and tags by their IDs. Releases share IDs through Redis, so the hash must
// never change.
package keyid

import (
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// An ID stands for a key or a tag. IDs keep the log and its notifications small, and free of users'
// text. Two keys with the same ID invalidate each other.
type ID uint64

const idDigits = 16

// Of returns the ID of a key's or a tag's text. An integer in its usual decimal form has the ID
// that OfInteger gives. Any other text has its xxHash64.
func Of(text string) ID {
	if text == "" || text[0] > '9' { // Most texts are ruled out as integers by their first byte.
		return ID(xxhash.Sum64String(text))
	}
	digits, negative := strings.CutPrefix(text, "-")
	if digits == "" || len(digits) > 20 || (digits[0] == '0' && text != "0") {
		return ID(xxhash.Sum64String(text))
	}

	var n uint64
	for i := range len(digits) {
		digit := digits[i] - '0'
		if digit > 9 {
			return ID(xxhash.Sum64String(text))
		}
		n = 10*n + uint64(digit)
	}
	if negative {
		n = -n
	}
	return OfInteger(n)
}

// OfInteger returns the ID of an integer, given in two's complement. No two integers have the same
// ID, so an integer key can be looked up without its text.
func OfInteger(n uint64) ID {
	n *= 0x9e3779b97f4a7c15
	return ID(n ^ n>>32)
}

// Format returns ids end to end, each as 16 hex digits.
func Format(ids ...ID) string {
	text := make([]byte, 0, len(ids)*idDigits)
	for _, id := range ids {
		text = hex.AppendEncode(text, binary.BigEndian.AppendUint64(make([]byte, 0, 8), uint64(id)))
	}
	return string(text)
}

// Parse is the inverse of Format.
func Parse(text string) (ids []ID, ok bool) {
	raw, err := hex.DecodeString(text)
	if err != nil || len(text)%idDigits != 0 {
		return nil, false
	}
	for id := range slices.Chunk(raw, idDigits/2) {
		ids = append(ids, ID(binary.BigEndian.Uint64(id)))
	}
	return ids, true
}

// Integer is the inverse of OfInteger. Every ID maps to some integer, so ok reports whether n is
// small enough to be a likely key. One text's hash in two million passes that test too.
func (id ID) Integer() (n int64, ok bool) {
	const (
		likelyInteger = 1 << 42
		inverse       = 0xf1de83e19937733d // Multiplying by this undoes OfInteger's multiplication.
	)
	n = int64(uint64(id^id>>32) * inverse)
	return n, -likelyInteger < n && n < likelyInteger
}
