package redisson

import (
	"crypto/rand"
	"errors"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// maxNesting limits defaults that are themselves placeholders, as in ${A:-${B:-c}}.
const maxNesting = 4

// placeholder matches ${NAME}, ${NAME:-default} and ${NAME:default}, with no nested placeholder.
var placeholder = regexp.MustCompile(`\$\{([\w.][\w.-]*)(:-?((?:[^}$\r\n]|\$+[^{}$\r\n])*\$*))?\}`)

// variables expands placeholders in two steps, one on each side of the YAML parser. A placeholder
// need not be valid YAML, as in [${A}, ${B}], so mask replaces it with a token before parsing. A
// variable's value must not be parsed as YAML, so unmask replaces the token with the value
// afterwards. A token is an index into bound, with the delimiter on both sides.
type variables struct {
	delimiter string // The delimiter is random, so that no file or value contains it.
	lookup    func(name string) binding
	bound     []binding
}

// A binding is the result of looking up a name. Its error is reported only if the value is used,
// because the placeholder may be in a comment.
type binding struct {
	value string
	err   error
}

// An unsetError is the name of a variable that has no value.
type unsetError string

func (e unsetError) Error() string {
	return "the variable " + string(e) + " is not set, and has no default"
}

func isUnset(err error) bool {
	_, unset := errors.AsType[unsetError](err)
	return unset
}

func fromEnvironment(name string) binding {
	if value, set := os.LookupEnv(name); set {
		return binding{value: value}
	}
	return binding{err: unsetError(name)}
}

func newVariables(lookup func(name string) binding) *variables {
	return &variables{delimiter: "v" + rand.Text()[:12], lookup: lookup}
}

// mask replaces each placeholder with a token, or with its default if the variable is unset. Line
// numbers do not change.
func (v *variables) mask(text string) string {
	for range maxNesting {
		text = placeholder.ReplaceAllStringFunc(text, func(match string) string {
			parts := placeholder.FindStringSubmatch(match)
			b := v.lookup(parts[1])
			hasDefault := parts[2] != ""
			fallback := parts[3]
			if isUnset(b.err) && hasDefault {
				return fallback
			}
			v.bound = append(v.bound, b)
			return v.delimiter + strconv.Itoa(len(v.bound)-1) + v.delimiter
		})
	}
	return text
}

func (v *variables) appearIn(text string) bool { return strings.Contains(text, v.delimiter) }

// isSingleToken reports whether text is one token and nothing else.
func (v *variables) isSingleToken(text string) bool {
	return strings.Count(text, v.delimiter) == 2 && strings.HasPrefix(text, v.delimiter) && strings.HasSuffix(text, v.delimiter)
}

// unmask replaces the tokens in text with their values. It fails at a variable that has no value,
// and stops early once the result is longer than limit.
func (v *variables) unmask(text string, limit int) (string, error) {
	var b strings.Builder
	for i, part := range strings.Split(text, v.delimiter) {
		isToken := i%2 == 1
		if index, err := strconv.Atoi(part); isToken && err == nil && index < len(v.bound) {
			if v.bound[index].err != nil {
				return "", v.bound[index].err
			}
			part = v.bound[index].value
		}
		b.WriteString(part)
		if b.Len() > limit {
			break
		}
	}
	return b.String(), nil
}
