package column

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

const (
	// The server prints this many digits after the first of a FLOAT, and of a DOUBLE as few as
	// identify the number.
	floatDigits    = 5
	shortestDigits = -1
	// Beyond this power of ten, in either direction, the server prints an exponent.
	maxPlainExponent = 15
	// MySQL also prints an exponent if the number would otherwise have more characters than this.
	floatWidth  = 12
	doubleWidth = 24
)

// float formats a FLOAT or a DOUBLE.
func (c *Column) float(f float64, digits, width int) string {
	if c.decimals >= 0 {
		// The server pads the shortest form with zeros, where Go would print further digits.
		whole, fraction, _ := strings.Cut(strconv.FormatFloat(f, 'f', -1, 64), ".")
		if len(fraction) > c.decimals {
			return strconv.FormatFloat(f, 'f', c.decimals, 64)
		}
		return strings.TrimSuffix(whole+"."+fraction+strings.Repeat("0", c.decimals-len(fraction)), ".")
	}

	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(f, 'e', digits, 64), 64)
	plain := strconv.FormatFloat(rounded, 'f', -1, 64)
	mantissa, power, _ := strings.Cut(strconv.FormatFloat(rounded, 'e', -1, 64), "e")
	exponent, _ := strconv.Atoi(power)
	isExtreme := exponent < -maxPlainExponent || exponent >= maxPlainExponent && !strings.Contains(plain, ".")
	if isExtreme || !c.isMariaDB && len(plain) > width {
		return fmt.Sprint(mantissa, "e", exponent)
	}
	return plain
}

// unescapeHTML undoes the escapes that go-mysql adds and MySQL does not. The first pair keeps an
// escaped backslash from being taken for the start of one.
var unescapeHTML = strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&", `\u2028`, "\u2028", `\u2029`, "\u2029")

// spaceJSON adds the space that MySQL prints after each comma and colon of a document.
func spaceJSON(compact string) string {
	var spaced strings.Builder
	var inString, escaped bool
	for _, b := range []byte(compact) {
		spaced.WriteByte(b)
		switch {
		case escaped:
			escaped = false
		case b == '\\':
			escaped = true
		case b == '"':
			inString = !inString
		case !inString && (b == ',' || b == ':'):
			spaced.WriteByte(' ')
		}
	}
	return spaced.String()
}

func formatIPv4(b []byte) string { return netip.AddrFrom4([4]byte(b)).String() }

// formatIPv6 differs from package netip as MariaDB does: it shortens even a single group of zeros,
// and prints an IPv4-compatible address with dots.
func formatIPv6(b []byte) string {
	text := netip.AddrFrom16([16]byte(b)).String()
	switch {
	case [12]byte(b) == [12]byte{} && binary.BigEndian.Uint16(b[12:]) != 0:
		return "::" + formatIPv4(b[12:])
	case strings.Contains(text, "::"):
		return text
	}
	before, after, hasZero := strings.Cut(":"+text+":", ":0:")
	if !hasZero {
		return text
	}
	return strings.TrimPrefix(before, ":") + "::" + strings.TrimSuffix(after, ":")
}
