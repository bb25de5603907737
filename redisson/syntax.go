package redisson

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// wideSpaces come with text copied from a web page. To YAML they are letters.
const wideSpaces = "\u00a0\u3000"

// slips are the usual causes of a syntax error, which the parser's own words hide.
var slips = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile("(?m)^ *```"), "is a Markdown fence; remove it"},
	{regexp.MustCompile(`(?m)^[ \t]*(//|/\*)`), "has a Java comment; only # starts one here"},
	{regexp.MustCompile(`(?m)^[^#\n]*[` + wideSpaces + `]`), "has a no-break or full-width space; use plain spaces"},
	{regexp.MustCompile(`(?m)^ *\t[ \t]*\w`), "is indented with a tab; use spaces"},
}

var unknownAnchor = regexp.MustCompile(`unknown anchor '(.*)' referenced`)

// syntaxError rewords the parser's error. Only one of those quotes the file: the
// name of an unknown alias, which is what a password that starts with * looks like.
func syntaxError(err error, text string) error {
	lineAt := func(offset int) int { return 1 + strings.Count(text[:max(offset, 0)], "\n") }
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	if match := unknownAnchor.FindStringSubmatch(message); match != nil {
		message = fmt.Sprintf("line %d: an alias has no anchor; put a value that starts with * in quotes",
			lineAt(strings.Index(text, "*"+match[1])))
	} else if strings.Contains(message, "did not find expected") {
		message += ", there or further down" // the parser gives the line before the enclosing block
	}
	for _, slip := range slips {
		if at := slip.pattern.FindStringIndex(text); at != nil {
			message += fmt.Sprintf(" (line %d %s)", lineAt(at[0]), slip.advice)
			break
		}
	}
	return errors.New("not valid YAML or JSON: " + message)
}
