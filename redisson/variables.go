package redisson

import (
	"crypto/rand"
	"errors"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// maxNesting bounds defaults that are themselves placeholders: ${A:-${B:-c}}.
const maxNesting = 4

// placeholder matches ${NAME}, ${NAME:-default} and ${NAME:default}, where the
// default has no placeholder in it.
var placeholder = regexp.MustCompile(`\$\{([\w.][\w.-]*)(:-?((?:[^}$\r\n]|\$+[^{}$\r\n])*\$*))?\}`)

// variables carries the environment's values past the YAML parser. A placeholder
// need not be valid YAML, as in [${A}, ${B}], so it must go before parsing; a value
// must not be read as YAML, so it may come only after. A word stands in between.
type variables struct {
	fence  string // random, so that no file or value has it; fence+index+fence is the word
	lookup func(name string) binding
	bound  []binding
}

// A binding is what a name stands for. Its error waits until the value is used, since
// the placeholder may be in a comment.
type binding struct {
	value string
	err   error
}

// An unsetError is the name of a variable that has no value.
type unsetError string

func (e unsetError) Error() string {
	return "the variable " + string(e) + " is not set, and has no default"
}

func (b binding) isUnset() bool {
	_, unset := errors.AsType[unsetError](b.err)
	return unset
}

func fromEnvironment(name string) binding {
	if value, set := os.LookupEnv(name); set {
		return binding{value: value}
	}
	return binding{err: unsetError(name)}
}

func newVariables(lookup func(name string) binding) *variables {
	return &variables{fence: "v" + rand.Text()[:12], lookup: lookup}
}

// mask replaces each placeholder with its stand-in, or with its default if that
// applies. Lines keep their numbers.
func (v *variables) mask(text string) string {
	for range maxNesting {
		text = placeholder.ReplaceAllStringFunc(text, func(match string) string {
			parts := placeholder.FindStringSubmatch(match)
			b := v.lookup(parts[1])
			hasDefault := parts[2] != ""
			fallback := parts[3]
			if b.isUnset() && hasDefault {
				return fallback
			}
			v.bound = append(v.bound, b)
			return v.fence + strconv.Itoa(len(v.bound)-1) + v.fence
		})
	}
	return text
}

func (v *variables) appearIn(text string) bool { return strings.Contains(text, v.fence) }

// isAll reports whether text is one stand-in and nothing else.
func (v *variables) isAll(text string) bool {
	return strings.Count(text, v.fence) == 2 && strings.HasPrefix(text, v.fence) && strings.HasSuffix(text, v.fence)
}

// unmask replaces the stand-ins in text with their values. It stops early at a
// variable that has none, or once the result is longer than limit.
func (v *variables) unmask(text string, limit int) (string, error) {
	var b strings.Builder
	for i, part := range strings.Split(text, v.fence) {
		if index, err := strconv.Atoi(part); i%2 == 1 && err == nil && index < len(v.bound) {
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
