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

// wideSpaces are the no-break and full-width spaces that come with text copied from a web page.
// YAML does not treat them as spaces.
const wideSpaces = "\u00a0\u3000"

// commonMistakes are the usual causes of syntax errors, which the parser's messages do not reveal.
var commonMistakes = []struct {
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

// syntaxError rewrites an error of the YAML parser so that it has the right line, gives advice, and
// quotes nothing from the file.
func syntaxError(err error, text string, fileLine func(int) int) error {
	line, problem := locate(err, text)
	// For JSON, the YAML parser's line can be wrong: it rejects some valid JSON, such as \/, and it
	// reads on past an unclosed string.
	if at, unclosed := jsonErrorLine(text); unclosed {
		line, problem = at, "a string lacks its closing quote"
	} else if at > line {
		line = at
		problem = "a comma, colon, quote or bracket is missing or out of place"
	}
	line = min(line, lineAt(text, len(strings.TrimRight(text, " \t\r\n"))))

	message := fmt.Sprintf("not valid YAML or JSON: line %d: %s", fileLine(line), problem)
	for _, mistake := range commonMistakes {
		if at := mistake.pattern.FindStringIndex(text); at != nil {
			message += fmt.Sprintf(" (line %d %s)", fileLine(lineAt(text, at[0])), mistake.advice)
			break
		}
	}
	return errors.New(message)
}

func lineAt(text string, offset int) int { return 1 + strings.Count(text[:max(offset, 0)], "\n") }

// locate returns the line and the description of a parser error. Only the error for an unknown
// alias quotes the file, and it is reworded, because a password that starts with * causes it.
func locate(err error, text string) (line int, problem string) {
	parts := parserMessage.FindStringSubmatch(err.Error())
	line, _ = strconv.Atoi(parts[1])
	problem = parts[2]
	switch {
	case unknownAnchor.MatchString(problem):
		return firstFailingLine(err, text, ""), "an alias has no anchor; put a value that starts with * in quotes"
	case problem == "did not find expected node content":
		// For this error, the parser counts lines from 0.
		return line + 1, "a value is missing, or a comma or bracket is out of place"
	case strings.HasPrefix(problem, "did not find expected ','"):
		// Any list that is cut short gives this error. The added commas make a valid list give a
		// different one.
		return firstFailingLine(err, text, "\n,,"), problem
	case line == 0 || strings.HasPrefix(problem, "did not find expected"):
		return firstFailingLine(err, text, ""), problem
	}
	return line, problem
}

// firstFailingLine returns the smallest number of lines of text that, followed by ending, cause
// err. For these errors the parser gives no line, or the line before the enclosing block.
func firstFailingLine(err error, text, ending string) int {
	lines := strings.SplitAfter(text, "\n")
	return 1 + sort.Search(len(lines)-1, func(i int) bool {
		_, got := parseYAML(strings.Join(lines[:i+1], "") + ending)
		return got != nil && got.Error() == err.Error()
	})
}

// jsonErrorLine returns the line at which text stops being valid JSON, or 0. It also reports
// whether that line ends inside a string. The decoder's message is not used, because it would quote
// a character that may belong to a password.
func jsonErrorLine(text string) (line int, unclosed bool) {
	syntaxErr, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), new(struct{})))
	if !ok || !strings.HasPrefix(strings.TrimSpace(text), "{") {
		return 0, false
	}
	at := int(syntaxErr.Offset) - 1
	return lineAt(text, at), strings.Contains(syntaxErr.Error(), "in string") && strings.ContainsRune("\r\n", rune(text[at]))
}
