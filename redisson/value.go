package redisson

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// A value is one setting, list item or section. A key that is missing from the file also has a
// value, which is unset. That lets lookups be chained, and defaults be applied in one place.
type value struct {
	report   *report
	parent   *value
	key      string // The key is empty for a list item.
	hideKey  bool   // The key may be part of a password, so messages must omit it.
	line     int
	position int // The position orders the keys of one section.

	kind        yaml.Kind
	tag         string // The tag names a Java class.
	text        string // The text is as written, so that a password such as 012345 is kept intact.
	hasVariable bool   // The text had a variable in it, which may have been empty.
	items       []*value
	fields      map[string]*value
	keysRead    []string // keysRead lists the keys that get has been called with.
}

func (v *value) child(key string, line int) *value {
	return &value{report: v.report, parent: v, key: key, line: line}
}

// isSet reports whether v is in the file, and is neither null nor empty.
func (v *value) isSet() bool {
	return v.text != "" || v.tag != "" || len(v.items) > 0 || len(v.fields) > 0
}

// get returns the value of key, and records that the key has been read.
func (v *value) get(key string) *value {
	v.keysRead = append(v.keysRead, key)
	if field := v.fields[key]; field != nil {
		return field
	}
	return v.child(key, v.line)
}

// required returns v, and reports an error if it is unset.
func (v *value) required() *value {
	if !v.isSet() {
		v.fail("is missing or empty")
	}
	return v
}

// mapping returns v, and reports an error if it is set to anything but a mapping.
func (v *value) mapping() *value {
	if v.isSet() && v.kind != yaml.MappingNode {
		v.fail("must hold keys and values; check the indentation, and the space after each colon")
	}
	return v
}

// list returns the items of a list, or v itself if it is a single value.
func (v *value) list() []*value {
	if v.kind == yaml.SequenceNode || !v.isSet() {
		return v.items
	}
	return []*value{v}
}

// verbatim returns the text of a scalar, including any spaces around it.
func (v *value) verbatim() string {
	if v.tag != "" || v.kind == yaml.MappingNode || v.kind == yaml.SequenceNode {
		v.fail("must be a single value; put one that starts with !, { or [ in quotes")
	}
	return v.text
}

func (v *value) trimmed() string { return strings.TrimSpace(v.verbatim()) }

// number returns v as an integer that is not negative and fits a Java int, or fallback if unset.
func (v *value) number(fallback int) int {
	text := v.trimmed()
	if text == "" {
		return fallback
	}
	n, err := strconv.ParseInt(strings.TrimSuffix(strings.ReplaceAll(text, "_", ""), ".0"), 10, 32)
	if err != nil || n < 0 {
		v.fail("must be a whole number from 0 to %d, with no unit", math.MaxInt32)
		return fallback
	}
	return int(n)
}

func (v *value) millis(fallback time.Duration) time.Duration {
	return time.Duration(v.number(int(fallback.Milliseconds()))) * time.Millisecond
}

// timeout is like millis, for a setting that cannot be zero.
func (v *value) timeout(fallback time.Duration) time.Duration {
	if d := v.millis(fallback); d > 0 {
		return d
	}
	v.warn("0 has no effect in Go; %v is used", fallback)
	return fallback
}

func (v *value) seconds() time.Duration { return time.Duration(v.number(0)) * time.Second }

var isoDuration = regexp.MustCompile(`^pt(\d+h)?(\d+m)?(\d+(\.\d+)?s)?$`)

// duration parses v as an ISO 8601 duration of hours, minutes and seconds.
func (v *value) duration(fallback time.Duration) time.Duration {
	text := strings.ToLower(v.trimmed())
	if text == "" {
		return fallback
	}
	d, err := time.ParseDuration(strings.TrimPrefix(text, "pt"))
	if err != nil || !isoDuration.MatchString(text) {
		v.fail("must be an ISO 8601 duration, such as PT0.5S")
	}
	return d
}

func (v *value) flag(fallback bool) bool {
	switch strings.ToLower(v.trimmed()) {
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

// oneOf returns the choice that v names, ignoring case. The first choice is the default.
func (v *value) oneOf(choices ...string) string {
	text := v.trimmed()
	i := slices.IndexFunc(choices, func(c string) bool { return strings.EqualFold(c, text) })
	if i < 0 && text != "" {
		v.fail("must be one of %s", strings.Join(choices, ", "))
	}
	return choices[max(i, 0)]
}

// class returns the Java class that v names with a tag, with a "class" key as in JSON, or as plain
// text. Redisson's own classes are returned without their packages, which have changed between
// releases. For any other class it returns "?".
func (v *value) class() string {
	name := v.tag
	field := v.get("class")
	if name == "" && v.kind == yaml.MappingNode {
		name = field.trimmed()
	} else if name == "" {
		name = v.trimmed()
	}
	if !strings.HasPrefix(name, "org.redisson.") {
		return "?"
	}
	return name[strings.LastIndexByte(name, '.')+1:]
}
