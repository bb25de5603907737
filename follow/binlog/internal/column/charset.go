package column

import (
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// A Charset converts text to UTF-8, and reports whether it could.
type Charset func(text string) (string, bool)

// Unicode has the character sets that are encodings of Unicode, by the server's names for them.
var Unicode = map[string]Charset{
	"utf8mb4": fromUTF8,
	"utf8mb3": fromUTF8,
	"utf8":    fromUTF8,
	"ucs2":    from(unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)),
	"utf16":   from(unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)),
	"utf16le": from(unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)),
	"utf32":   from(utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)),
}

// fromUTF8 copies the text, which would otherwise keep its whole event in memory.
func fromUTF8(text string) (string, bool) { return strings.Clone(text), true }

func from(e encoding.Encoding) Charset {
	return func(text string) (string, bool) {
		converted, err := e.NewDecoder().String(text)
		return converted, err == nil
	}
}

// Repertoire returns each character of Unicode's basic plane on a line of its own.
func Repertoire() string {
	var lines strings.Builder
	for r := range rune(1 << 16) {
		if r != '\n' && utf8.ValidRune(r) {
			lines.WriteRune(r)
			lines.WriteByte('\n')
		}
	}
	return lines.String()
}

// NewCharset returns a character set that converts as the server does. encoded is the Repertoire as
// the server converts it to that set, and decoded is the result of converting it back.
//
// A library's tables would not do. They differ from the server's in some characters, even for
// latin1, and a key with one wrong character would stay in the cache.
func NewCharset(encoded, decoded string) Charset {
	const longestCharacter = 4
	characters := map[string]string{"\n": "\n"}
	codes, texts := strings.Split(encoded, "\n"), strings.Split(decoded, "\n")
	for i := range min(len(codes), len(texts)) {
		characters[codes[i]] = texts[i]
	}

	return func(text string) (string, bool) {
		var converted strings.Builder
		for size := 1; text != ""; size++ {
			if size > min(len(text), longestCharacter) {
				return "", false
			}
			if character, found := characters[text[:size]]; found {
				converted.WriteString(character)
				text = text[size:]
				size = 0
			}
		}
		return converted.String(), true
	}
}
