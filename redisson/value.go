package redisson

import (
	"cmp"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// A value is one setting, list item or section. A key that the file lacks has a
// value too, which is unset, so that lookups chain and defaults apply in one place.
type value struct {
	report   *report
	parent   *value
	key      string // empty for a list item
	nameless bool   // the key must not be shown
	line     int
	position int // among its section's keys

	kind   yaml.Kind
	tag    string // a Java class
	text   string // as written, so that 012345 stays a password
	filled bool   // a variable gave some of text, or left it empty
	items  []*value
	fields map[string]*value
	asked  []string // the keys that get has looked for
}

func (v *value) child(key string, line int) *value {
	return &value{report: v.report, parent: v, key: key, line: line}
}

// isSet reports whether v is there, and neither null nor empty.
func (v *value) isSet() bool {
	return v.text != "" || v.tag != "" || len(v.items) > 0 || len(v.fields) > 0
}

// get returns the value of key, and notes that the key is a known one.
func (v *value) get(key string) *value {
	v.asked = append(v.asked, key)
	if field := v.fields[key]; field != nil {
		return field
	}
	return v.child(key, v.line)
}

func (v *value) required() *value {
	if !v.isSet() {
		v.fail("is missing or empty")
	}
	return v
}

func (v *value) mapping() *value {
	if v.isSet() && v.kind != yaml.MappingNode {
		v.fail("must hold keys and values; check the indentation, and the space after each colon")
	}
	return v
}

func (v *value) fieldsInOrder() []*value {
	return slices.SortedFunc(maps.Values(v.fields), func(a, b *value) int {
		return cmp.Or(cmp.Compare(a.line, b.line), cmp.Compare(a.key, b.key))
	})
}

// list returns the items of a list, or v itself if it is a single value.
func (v *value) list() []*value {
	if v.kind == yaml.SequenceNode || !v.isSet() {
		return v.items
	}
	return []*value{v}
}

// verbatim returns v's text with any spaces around it.
func (v *value) verbatim() string {
	if v.tag != "" || v.kind == yaml.MappingNode || v.kind == yaml.SequenceNode {
		v.fail("must be a single value; put one that starts with !, { or [ in quotes")
	}
	return v.text
}

func (v *value) word() string { return strings.TrimSpace(v.verbatim()) }

// number returns a whole number that fits a Java int and is not negative.
func (v *value) number(fallback int) int {
	word := v.word()
	if word == "" {
		return fallback
	}
	n, err := strconv.ParseInt(strings.TrimSuffix(strings.ReplaceAll(word, "_", ""), ".0"), 10, 32)
	if err != nil || n < 0 {
		v.fail("must be a whole number from 0 to %d, with no unit", math.MaxInt32)
		return fallback
	}
	return int(n)
}

func (v *value) numberUpTo(limit, fallback int) int {
	n := v.number(fallback)
	if n > limit {
		v.fail("is above the limit of %d", limit)
	}
	return n
}

func (v *value) millis(fallback time.Duration) time.Duration {
	return time.Duration(v.number(int(fallback.Milliseconds()))) * time.Millisecond
}

// timeout is millis for a setting that cannot be zero.
func (v *value) timeout(fallback time.Duration) time.Duration {
	if d := v.millis(fallback); d > 0 {
		return d
	}
	v.warn("0 has no effect in Go; %v is used", fallback)
	return fallback
}

func (v *value) seconds() time.Duration { return time.Duration(v.number(0)) * time.Second }

var isoDuration = regexp.MustCompile(`^pt(\d+h)?(\d+m)?(\d+(\.\d+)?s)?$`)

// duration returns an ISO 8601 duration of hours, minutes and seconds.
func (v *value) duration(fallback time.Duration) time.Duration {
	word := strings.ToLower(v.word())
	if word == "" {
		return fallback
	}
	d, err := time.ParseDuration(strings.TrimPrefix(word, "pt"))
	if err != nil || !isoDuration.MatchString(word) {
		v.fail("must be an ISO 8601 duration, such as PT0.5S")
	}
	return d
}

func (v *value) flag(fallback bool) bool {
	switch strings.ToLower(v.word()) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
		return false
	case "":
	default:
		v.fail("must be true or false")
	}
	return fallback
}

// oneOf returns the choice that v names, in any case. The first is the default.
func (v *value) oneOf(choices ...string) string {
	word := v.word()
	i := slices.IndexFunc(choices, func(c string) bool { return strings.EqualFold(c, word) })
	if i < 0 && word != "" {
		v.fail("must be one of %s", strings.Join(choices, ", "))
	}
	return choices[max(i, 0)]
}

// class returns the Java class that v names: by a tag, by a "class" key as in JSON,
// or as plain text. Redisson's own classes, whose packages have changed between
// releases, come without a package; any other is "?".
func (v *value) class() string {
	name := v.tag
	if field := v.get("class"); name == "" && v.kind == yaml.MappingNode {
		name = field.word()
	} else if name == "" {
		name = v.word()
	}
	if !strings.HasPrefix(name, "org.redisson.") {
		return "?"
	}
	return name[strings.LastIndexByte(name, '.')+1:]
}
