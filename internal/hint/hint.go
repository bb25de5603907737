// Package hint is the format of the messages that caches publish. A hint only
// saves time: whoever waits for one also has a timer.
//
// A message is "<cache name> <kind> <body>".
package hint

import (
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// Kinds of hint.
const (
	Record  = "r" // the body is a ledger record
	Records = "m" // it is several, in a row
	Wake    = "w" // the load locks of the IDs in the body have been freed
	Acked   = "a" // the slowest Strict reader has caught up, or one has come or gone
	Placed  = "p" // the claims in the body have got places among MaxFleetLoads
	Follow  = "f" // it is for the followers of a database, whose topic stands in place of a cache's name
)

// Channel returns the one channel of all caches under a key prefix.
func Channel(prefix string) string { return prefix + ":hints" }

// Split takes a message apart.
func Split(message string) (cache, kind, body string) {
	cache, rest, _ := strings.Cut(message, " ")
	kind, body, _ = strings.Cut(rest, " ")
	return cache, kind, body
}

// An ID stands for a key or a tag in hints and in the ledger, which so stay
// small and free of users' text. Two keys with one ID invalidate each other.
type ID uint64

const idDigits = 16

// IDOf returns the ID of a key's or a tag's text: that of the integer which it
// spells, or else its xxHash64.
func IDOf(text string) ID {
	if text == "" || text[0] > '9' { // most texts
		return ID(xxhash.Sum64String(text))
	}
	digits, negative := strings.CutPrefix(text, "-")
	if digits == "" || len(digits) > 20 || digits[0] == '0' && text != "0" {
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
	return IDOfInteger(n)
}

// IDOfInteger returns the ID of an integer, given in two's complement. No two have
// the same, so an integer key can be looked up without its text.
func IDOfInteger(n uint64) ID {
	n *= 0x9e3779b97f4a7c15
	return ID(n ^ n>>32)
}

// FormatIDs writes ids end to end, each as 16 hex digits.
func FormatIDs(ids ...ID) string {
	text := make([]byte, 0, len(ids)*idDigits)
	for _, id := range ids {
		text = hex.AppendEncode(text, binary.BigEndian.AppendUint64(make([]byte, 0, 8), uint64(id)))
	}
	return string(text)
}

// ParseIDs reads what FormatIDs wrote.
func ParseIDs(text string) (ids []ID, ok bool) { return AppendIDs(nil, text) }

// AppendIDs is ParseIDs, in the memory of ids.
func AppendIDs(ids []ID, text string) (_ []ID, ok bool) {
	if len(text)%idDigits != 0 {
		return nil, false
	}
	for ids = slices.Grow(ids, len(text)/idDigits); text != ""; text = text[idDigits:] {
		var raw [8]byte
		if _, err := hex.Decode(raw[:], []byte(text[:idDigits])); err != nil {
			return nil, false
		}
		ids = append(ids, ID(binary.BigEndian.Uint64(raw[:])))
	}
	return ids, true
}
