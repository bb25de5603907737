package redisson

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// A property is one value in a Spring file. The text of a list is its items, joined by commas.
type property struct {
	name, text string
	line       int
	node       *yaml.Node
	ambiguous  bool // It is not known whether the property's document applies.
}

// A properties map has each property twice: under its dotted name, and under its relaxed name.
type properties map[string]property

// relaxed returns the form in which Spring compares names, so that onProfile equals on-profile.
func relaxed(name string) string { return strings.ToLower(separators.Replace(name)) }

// asValue returns a value with p's name and line, whose messages are added to r.
func (p property) asValue(r *report) *value { return (&value{report: r}).child(p.name, p.line) }

func (p property) errorf(format string, args ...any) error {
	return fmt.Errorf("%s%w", p.asValue(nil).message(""), fmt.Errorf(format, args...))
}

func (p property) ambiguityError() error {
	return p.errorf("depends on a profile, and it is ambiguous which applies; " +
		"set SPRING_PROFILES_ACTIVE (default for none), and SPRING_MAIN_CLOUD_PLATFORM if the file has on-cloud-platform")
}

// A flattener turns YAML documents into properties. A builder cannot do this job, because it would
// report errors in parts of the file that have nothing to do with Redisson.
type flattener struct {
	atToken   string // atToken replaces the @ that opens a Maven placeholder.
	bytesLeft int    // bytesLeft is what remains of maxTreeBytes.
}

// add adds p to doc, or if p is a mapping, every property under it.
func (f *flattener) add(doc properties, p property, depth int) error {
	if p.node.Kind == yaml.AliasNode {
		p.node = p.node.Alias
	}
	if depth > maxDepth {
		return fmt.Errorf("line %d: nests deeper than the limit of %d, or has an alias of itself", p.line, maxDepth)
	}
	if p.node.Kind != yaml.MappingNode {
		p.text = strings.ReplaceAll(textOf(p.node), f.atToken, "@")
		doc[p.name] = p
		doc[relaxed(p.name)] = p
	}
	f.bytesLeft -= nodeBytes + len(p.name) + len(p.text) + len(p.node.Content)
	if f.bytesLeft < 0 {
		return fmt.Errorf("line %d: %w", p.line, errGrows)
	}
	for _, child := range p.children() {
		if err := f.add(doc, child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// children returns the entries of a mapping, including merged ones. Each entry comes before any
// entry that overrides it.
func (p property) children() (merged []property) {
	var own []property
	for i := 0; p.node.Kind == yaml.MappingNode && i+1 < len(p.node.Content); i += 2 {
		key, content := p.node.Content[i], p.node.Content[i+1]
		if key.ShortTag() != "!!merge" {
			own = append(own, property{name: strings.TrimPrefix(p.name+"."+key.Value, "."), line: key.Line, node: content})
			continue
		}
		sources := []*yaml.Node{content}
		if content.Kind == yaml.SequenceNode {
			sources = content.Content
		}
		for _, source := range slices.Backward(sources) {
			merged = append(merged, property{name: p.name, line: key.Line, node: source})
		}
	}
	return append(merged, own...)
}

func textOf(n *yaml.Node) string {
	if n.ShortTag() == "!!null" {
		return ""
	}
	var items []string
	for _, item := range n.Content {
		items = append(items, item.Value)
	}
	return n.Value + strings.Join(items, ",")
}

// An environment resolves placeholders as Spring does: from the process's environment,
// and then from the file's own properties.
type environment struct {
	properties properties
	resolved   map[string]binding
	bytesLeft  int // bytesLeft is what remains of maxTreeBytes.
}

func newEnvironment(p properties) *environment {
	return &environment{properties: p, resolved: make(map[string]binding), bytesLeft: maxTreeBytes}
}

var unfilled = regexp.MustCompile(`^@[\w.-]+@$`)

// lookup resolves one name. It caches each result, which also detects circular references.
func (e *environment) lookup(name string) binding {
	upper := strings.ToUpper(strings.ReplaceAll(name, ".", "_"))
	for _, variable := range []string{name, strings.ReplaceAll(upper, "-", ""), strings.ReplaceAll(upper, "-", "_")} {
		if b := fromEnvironment(variable); b.err == nil {
			return b
		}
	}

	// Only a name in lower case, with no underscore, also matches its relaxed variants.
	key := name
	if name == strings.ToLower(name) && !strings.Contains(name, "_") {
		key = relaxed(name)
	}
	p, found := e.properties[key]
	if !found {
		return binding{err: unsetError(name)}
	}
	if _, started := e.resolved[key]; !started {
		e.resolved[key] = binding{err: p.errorf("refers to itself")}
		text, err := e.resolve(p)
		e.resolved[key] = binding{text, err}
	}
	return e.resolved[key]
}

// resolve returns the text of p with its placeholders expanded.
func (e *environment) resolve(p property) (string, error) {
	switch {
	case p.ambiguous:
		return "", p.ambiguityError()
	case p.node.Style == 0 && unfilled.MatchString(p.text):
		return "", p.errorf("is a Maven @placeholder@; read the file that the build writes")
	case strings.ContainsRune(p.text, utf8.RuneError):
		return "", p.errorf("is not UTF-8; save the file as UTF-8")
	}
	vars := newVariables(e.lookup)
	masked := vars.mask(p.text)
	text, err := vars.unmask(masked, e.bytesLeft)
	e.bytesLeft -= len(text)
	if e.bytesLeft < 0 {
		return "", errGrows
	}
	// The unsetError is not wrapped. p itself is set, so the default of a placeholder that refers
	// to p must not apply.
	if name, unset := errors.AsType[unsetError](err); unset && vars.isSingleToken(masked) {
		return "", p.errorf("%s", name.Error())
	} else if unset {
		return "", p.errorf("has a ${...} in it whose variable is not set") // The name may be part of a password.
	}
	return text, err
}
