package redisson

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxDepth     = 32
	maxTreeBytes = 4 << 20 // with aliases and variables written out
	nodeBytes    = 64      // what a value counts for, besides its text
)

var errGrows = errors.New("the file grows past the limit of 4 MiB once its aliases and variables are written out")

// readDocument turns a file into a tree of values, or fails r.
func readDocument(data []byte, r *report) *value {
	if len(data) > maxFileBytes {
		r.err = errTooLarge
		return nil
	}
	// Bytes that are not UTF-8 become U+FFFD, which is harmless in a comment.
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(data))
	if err != nil {
		r.err = err
		return nil
	}
	src, err := springSource(text, r)
	if err != nil {
		r.err = err
		return nil
	}
	if src == nil {
		vars := newVariables(fromEnvironment)
		src = &source{text: vars.mask(text), vars: vars, lineOf: sameLine}
	}
	root, err := src.parse()
	if err != nil {
		r.err = err
		return nil
	}
	b := builder{source: src, room: maxTreeBytes}
	top := &value{report: r, line: src.lineOf(max(root.Line, 1))}
	b.fill(top, root, 0)
	return top
}

// A source is the text of a configuration: a whole file, or a part of Spring's.
type source struct {
	text   string // masked by vars
	vars   *variables
	lineOf func(line int) int // from a line of text to a line of the file
}

func sameLine(line int) int { return line }

// parse returns the root of the one document.
func (s *source) parse() (*yaml.Node, error) {
	text := jsonAsYAML(s.text)
	docs, err := parseYAML(text)
	switch {
	case err != nil:
		return nil, syntaxError(err, text, s.lineOf)
	case len(docs) > 1:
		return nil, fmt.Errorf("line %d: a second YAML document starts here; keep one to a file", s.lineOf(docs[1].Line))
	case len(docs) == 0:
		return new(yaml.Node), nil
	}
	return docs[0].Content[0], nil
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// jsonAsYAML rewrites the JSON that the YAML parser refuses: the escape \/,
// surrogate pairs and tabs at the margin. It leaves any other text alone.
func jsonAsYAML(text string) string {
	if !json.Valid([]byte(text)) {
		return text
	}
	return jsonString.ReplaceAllStringFunc(strings.ReplaceAll(text, "\t", " "), func(literal string) string {
		var s string
		_ = json.Unmarshal([]byte(literal), &s) // valid, as the whole is
		return strconv.Quote(s)
	})
}

// parseYAML returns text's documents, without the empty ones. Its error may quote
// a password, until syntaxError has reworded it.
func parseYAML(text string) (docs []*yaml.Node, _ error) {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		doc := new(yaml.Node)
		switch err := decoder.Decode(doc); {
		case errors.Is(err, io.EOF):
			return docs, nil
		case err != nil:
			return nil, err
		case doc.Content[0].ShortTag() != "!!null":
			docs = append(docs, doc)
		}
	}
}

// A builder copies YAML nodes into values, writing out aliases, merges and variables.
type builder struct {
	*source
	room int // bytes left of maxTreeBytes
}

func (b *builder) fill(v *value, n *yaml.Node, depth int) {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if depth > maxDepth {
		v.fail("nests deeper than the limit of %d, or has an alias of itself", maxDepth)
	}
	b.spend(v, nodeBytes)
	if v.report.err != nil {
		return
	}
	if n.Style&yaml.TaggedStyle != 0 && (!strings.HasPrefix(n.Tag, "!!") || strings.Contains(n.Tag, ".")) {
		v.tag = b.unmask(v, strings.TrimLeft(n.Tag, "!"))
	}
	v.kind = n.Kind
	switch n.Kind {
	case yaml.ScalarNode:
		b.fillScalar(v, n)
	case yaml.SequenceNode:
		for _, item := range n.Content {
			child := v.child("", b.lineOf(item.Line))
			b.fill(child, item, depth+1)
			v.items = append(v.items, child)
		}
	case yaml.MappingNode:
		b.fillMapping(v, n, depth)
	}
}

func (b *builder) fillScalar(v *value, n *yaml.Node) {
	if v.isSecret() && n.Value == "" && (n.Anchor != "" || n.Style == yaml.TaggedStyle) {
		v.fail("put a value that starts with & or ! in quotes")
	}
	if n.ShortTag() != "!!null" {
		v.text = b.unmask(v, n.Value)
		v.filled = b.vars.appearIn(n.Value)
	}
}

func (b *builder) fillMapping(v *value, n *yaml.Node, depth int) {
	v.fields = make(map[string]*value)
	var merged []*value
	for i := 0; i+1 < len(n.Content) && v.report.err == nil; i += 2 {
		key, content := n.Content[i], n.Content[i+1]
		if key.ShortTag() == "!!merge" {
			source := v.child("", b.lineOf(key.Line))
			b.fill(source, content, depth+1)
			merged = append(merged, source.list()...)
			continue
		}
		child := v.child(b.keyText(v, key), b.lineOf(key.Line))
		child.position = i
		// In {password: a,b}, b is a key to YAML and half a password to its author.
		child.nameless = n.Style&yaml.FlowStyle != 0 && content.Kind == yaml.ScalarNode && content.Value == "" && content.Style == 0
		b.fill(child, content, depth+1)
		if earlier := v.fields[child.key]; earlier != nil {
			earlier.warn("is ignored, as line %d sets it again", child.line)
		}
		v.fields[child.key] = child
	}
	for _, source := range merged {
		for key, field := range source.mapping().fields {
			if v.fields[key] == nil {
				v.fields[key] = field
			}
		}
	}
}

func (b *builder) keyText(parent *value, key *yaml.Node) string {
	at := parent.child("", b.lineOf(key.Line))
	if key.Kind != yaml.ScalarNode {
		at.fail("has a key that is not text; is it a template that was never filled in?")
	}
	if strings.ContainsAny(key.Value, wideSpaces) {
		at.fail("has a no-break or full-width space before a colon; use plain spaces")
	}
	if b.vars.appearIn(key.Value) && !parent.isAddressMap() {
		at.fail("a variable cannot stand for a key")
	}
	return b.unmask(at, key.Value)
}

// unmask returns masked with its variables' values in it.
func (b *builder) unmask(v *value, masked string) string {
	if strings.ContainsRune(masked, utf8.RuneError) {
		v.fail("is not UTF-8; save the file as UTF-8")
	}
	text, err := b.vars.unmask(masked, b.room)
	if _, unset := errors.AsType[unsetError](err); unset && v.isSecret() && !b.vars.isAll(masked) {
		v.fail("has a ${...} in it whose variable is not set") // the name may be part of a password
	} else if err != nil {
		v.fail("%v", err)
	}
	b.spend(v, max(len(text), len(masked)))
	return text
}

func (b *builder) spend(v *value, bytes int) {
	b.room -= bytes
	if b.room < 0 {
		v.fail("%v", errGrows)
	}
}
