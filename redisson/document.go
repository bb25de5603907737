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
	maxTreeBytes = 4 << 20 // maxTreeBytes limits the file with aliases and variables expanded.
	nodeBytes    = 64      // Each value counts for nodeBytes, in addition to its text.
)

var errGrows = errors.New("the file grows past the limit of 4 MiB once its aliases and variables are written out")

// readDocument parses a file into a tree of values, and returns its root. It reports errors to r.
func readDocument(data []byte, r *report) *value {
	src, err := findSource(data, r)
	var root *yaml.Node
	if err == nil {
		root, err = src.parse()
	}
	if err != nil {
		r.err = err
		return &value{report: r}
	}
	b := builder{source: src, bytesLeft: maxTreeBytes}
	top := &value{report: r, line: src.fileLine(max(root.Line, 1))}
	b.fill(top, root, 0)
	return top
}

// findSource decodes a file, and returns the part of it that is the Redisson configuration.
func findSource(data []byte, r *report) (*source, error) {
	if len(data) > maxFileBytes {
		return nil, errTooLarge
	}
	// Bytes that are not UTF-8 become U+FFFD, which is harmless in a comment.
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(data))
	if err != nil {
		return nil, err
	}
	if src, err := springSource(text, r); src != nil || err != nil {
		return src, err
	}
	vars := newVariables(fromEnvironment)
	return &source{text: vars.mask(text), vars: vars, fileLine: sameLine}, nil
}

// A source is the text of a configuration: either a whole file, or one property of a Spring file.
type source struct {
	text     string // Placeholders in the text have been replaced by vars.mask.
	vars     *variables
	fileLine func(line int) int // fileLine maps a line of text to its line in the file.
}

func sameLine(line int) int { return line }

// parse returns the root node of the source, which must have at most one YAML document.
func (s *source) parse() (*yaml.Node, error) {
	text := jsonAsYAML(s.text)
	docs, err := parseYAML(text)
	switch {
	case err != nil:
		return nil, syntaxError(err, text, s.fileLine)
	case len(docs) > 1:
		return nil, fmt.Errorf("line %d: a second YAML document starts here; keep one to a file", s.fileLine(docs[1].Line))
	case len(docs) == 0:
		return new(yaml.Node), nil
	}
	return docs[0].Content[0], nil
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// jsonAsYAML rewrites the parts of valid JSON that the YAML parser refuses: the escape \/,
// surrogate pairs, and indentation with tabs. It returns text unchanged if that is not JSON.
func jsonAsYAML(text string) string {
	if !json.Valid([]byte(text)) {
		return text
	}
	return jsonString.ReplaceAllStringFunc(strings.ReplaceAll(text, "\t", " "), func(literal string) string {
		var s string
		_ = json.Unmarshal([]byte(literal), &s) // This cannot fail, since text is valid JSON.
		return strconv.Quote(s)
	})
}

// parseYAML returns the documents in text that are not empty. Its error may quote a password, so it
// must go through syntaxError before it is shown.
func parseYAML(text string) (docs []*yaml.Node, _ error) {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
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

// A builder copies YAML nodes into values, and expands aliases, merge keys and variables.
type builder struct {
	*source
	bytesLeft int // bytesLeft is what remains of maxTreeBytes.
}

// fill copies the node n, and everything under it, into v.
func (b *builder) fill(v *value, n *yaml.Node, depth int) {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if depth > maxDepth {
		v.fail("nests deeper than the limit of %d, or has an alias of itself", maxDepth)
	}
	b.countBytes(v, nodeBytes)
	if v.report.err != nil {
		return
	}

	isStandardTag := strings.HasPrefix(n.Tag, "!!") && !strings.Contains(n.Tag, ".")
	if n.Style&yaml.TaggedStyle != 0 && !isStandardTag {
		v.tag = b.unmask(v, strings.TrimLeft(n.Tag, "!"))
	}
	v.kind = n.Kind
	switch n.Kind {
	case yaml.ScalarNode:
		b.fillScalar(v, n)
	case yaml.SequenceNode:
		for _, item := range n.Content {
			child := v.child("", b.fileLine(item.Line))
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
		v.hasVariable = b.vars.appearIn(n.Value)
	}
}

func (b *builder) fillMapping(v *value, n *yaml.Node, depth int) {
	v.fields = make(map[string]*value)
	var merged []*value
	for i := 0; i+1 < len(n.Content) && v.report.err == nil; i += 2 {
		key, content := n.Content[i], n.Content[i+1]
		if key.ShortTag() == "!!merge" {
			source := v.child("", b.fileLine(key.Line))
			b.fill(source, content, depth+1)
			merged = append(merged, source.list()...)
			continue
		}
		child := v.child(b.keyText(v, key), b.fileLine(key.Line))
		child.position = i
		// In {password: a,b}, YAML reads b as a key with no value, but b may be half a password.
		hasNoValue := content.Kind == yaml.ScalarNode && content.Value == "" && content.Style == 0
		child.hideKey = hasNoValue && n.Style&yaml.FlowStyle != 0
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

// keyText checks the key of a mapping, and returns its text.
func (b *builder) keyText(parent *value, key *yaml.Node) string {
	at := parent.child("", b.fileLine(key.Line))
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

// unmask returns masked with each variable's token replaced by its value. It reports errors at v.
func (b *builder) unmask(v *value, masked string) string {
	if strings.ContainsRune(masked, utf8.RuneError) {
		v.fail("is not UTF-8; save the file as UTF-8")
	}
	text, err := b.vars.unmask(masked, b.bytesLeft)
	isPartOfSecret := v.isSecret() && !b.vars.isSingleToken(masked)
	if isUnset(err) && isPartOfSecret {
		v.fail("has a ${...} in it whose variable is not set") // The name may be part of a password.
	} else if err != nil {
		v.fail("%v", err)
	}
	b.countBytes(v, max(len(text), len(masked)))
	return text
}

func (b *builder) countBytes(v *value, bytes int) {
	b.bytesLeft -= bytes
	if b.bytesLeft < 0 {
		v.fail("%v", errGrows)
	}
}
