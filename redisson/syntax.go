package redisson

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"sort"
	"strconv"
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
	{mavenToken, "has a Maven @placeholder@; read the file that the build writes"},
}

var (
	unknownAnchor = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
	parserMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
)

// syntaxError rewords the parser's error, and corrects its line.
func syntaxError(err error, text string, lineOf func(int) int) error {
	line, problem := locate(err, text)
	// The YAML parser stumbles over valid JSON, such as \/, and reads on past an open string.
	if at, open := jsonFault(text); open {
		line, problem = at, "a string lacks its closing quote"
	} else if at > line {
		line = at
		problem = "a comma, colon, quote or bracket is missing or out of place"
	}
	line = min(line, lineAt(text, len(strings.TrimRight(text, " \t\r\n"))))
	message := fmt.Sprintf("not valid YAML or JSON: line %d: %s", lineOf(line), problem)
	for _, slip := range slips {
		if at := slip.pattern.FindStringIndex(text); at != nil {
			message += fmt.Sprintf(" (line %d %s)", lineOf(lineAt(text, at[0])), slip.advice)
			break
		}
	}
	return errors.New(message)
}

func lineAt(text string, offset int) int { return 1 + strings.Count(text[:max(offset, 0)], "\n") }

// locate returns the line and the words of the parser's error. Only one of those quotes
// the file: the name of an unknown alias, which is what a password that starts with * looks like.
func locate(err error, text string) (line int, problem string) {
	parts := parserMessage.FindStringSubmatch(err.Error())
	line, _ = strconv.Atoi(parts[1])
	problem = parts[2]
	switch {
	case unknownAnchor.MatchString(problem):
		return firstFailingLine(err, text, ""), "an alias has no anchor; put a value that starts with * in quotes"
	case problem == "did not find expected node content":
		return line + 1, "a value is missing, or a comma or bracket is out of place" // counted from 0 here
	case strings.HasPrefix(problem, "did not find expected ','"):
		// Cut short, any list gives this error. The commas make a sound one give another.
		return firstFailingLine(err, text, "\n,,"), problem
	case line == 0 || strings.HasPrefix(problem, "did not find expected"):
		return firstFailingLine(err, text, ""), problem
	}
	return line, problem
}

// firstFailingLine finds how many lines of text it takes to cause err. The parser itself
// gives no line, or the one before the enclosing block.
func firstFailingLine(err error, text, ending string) int {
	lines := strings.SplitAfter(text, "\n")
	return 1 + sort.Search(len(lines)-1, func(i int) bool {
		_, got := parseYAML(strings.Join(lines[:i+1], "") + ending)
		return got != nil && got.Error() == err.Error()
	})
}

// jsonFault returns the line where text stops being JSON, or 0, and whether a string is
// open at its end. The decoder's own words would quote a character of a password.
func jsonFault(text string) (line int, open bool) {
	fault, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), new(struct{})))
	if !ok || !strings.HasPrefix(strings.TrimSpace(text), "{") {
		return 0, false
	}
	at := int(fault.Offset) - 1
	return lineAt(text, at), strings.Contains(fault.Error(), "in string") && strings.ContainsRune("\r\n", rune(text[at]))
}
