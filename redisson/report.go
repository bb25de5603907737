package redisson

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A report collects the first error and all the warnings about one file. After an error, reading
// continues with zero values, so that the code need not check for errors at each step.
//
// A message never quotes a value, because one wrong indent can put a password in any value.
type report struct {
	err      error
	warnings []warning
}

type warning struct {
	line int
	text string
}

func (r *report) sortedWarnings() []string {
	slices.SortFunc(r.warnings, func(a, b warning) int {
		return cmp.Or(cmp.Compare(a.line, b.line), cmp.Compare(a.text, b.text))
	})
	var texts []string
	for _, w := range slices.Compact(r.warnings) {
		texts = append(texts, w.text)
	}
	return texts
}

// fail records an error at v, unless the report already has one.
func (v *value) fail(format string, args ...any) {
	if v.report.err == nil {
		v.report.err = errors.New(v.message(format, args...))
	}
}

func (v *value) warn(format string, args ...any) {
	v.report.warnings = append(v.report.warnings, warning{v.line, v.message(format, args...)})
}

func (v *value) message(format string, args ...any) string {
	where := fmt.Sprintf("line %d: ", v.line)
	if path := v.path(); path != "" {
		where += path + ": "
	}
	return where + fmt.Sprintf(format, args...)
}

// keyName matches the part of a key that is safe to show. The rest may be a value that lacks the
// space before it, as in password:secret.
var keyName = regexp.MustCompile(`^[\pL\pN_.-]{0,64}`)

// path returns the dotted keys that lead to v, without any part that might be a password.
func (v *value) path() string {
	if v.parent == nil {
		return ""
	}
	if v.hideKey || v.parent.isSecret() {
		return v.parent.path()
	}
	name := keyName.FindString(v.key)
	if name != v.key {
		name += "…"
	}
	return strings.Trim(v.parent.path()+"."+name, ".")
}

// isSecret reports whether v is a password, or part of a password that YAML parsed as a structure.
func (v *value) isSecret() bool {
	return v != nil && (strings.HasSuffix(strings.ToLower(v.key), "password") || v.parent.isSecret())
}
