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

// A property is one value of a Spring file. A list's text is its items, with commas between.
type property struct {
	name, text string
	line       int
	node       *yaml.Node
	unsure     bool // its document may or may not apply
}

// properties has each property under its dotted name, and under the relaxed form of that.
type properties map[string]property

// relaxed is the form in which Spring compares names: onProfile is on-profile.
func relaxed(name string) string { return strings.ToLower(separators.Replace(name)) }

// in returns a value that stands for p in r's messages.
func (p property) in(r *report) *value { return (&value{report: r}).child(p.name, p.line) }

func (p property) errorf(format string, args ...any) error {
	return fmt.Errorf("%s%w", p.in(nil).message(""), fmt.Errorf(format, args...))
}

func (p property) ambiguity() error {
	return p.errorf("depends on a profile, and it is ambiguous which applies; " +
		"set SPRING_PROFILES_ACTIVE (default for none), and SPRING_MAIN_CLOUD_PLATFORM if the file has on-cloud-platform")
}

// A flattener turns documents into properties. It is not a builder, which would refuse
// much that is no concern of Redisson's.
type flattener struct {
	at   string // stands for the @ that opens a Maven placeholder
	room int    // bytes left of maxTreeBytes
}

func (f *flattener) flatten(nodes []*yaml.Node) (docs []properties, _ error) {
	for _, node := range nodes {
		doc := make(properties)
		if err := f.add(doc, property{line: node.Line, node: node.Content[0]}, 0); err != nil {
			return nil, err
		}
		docs = append(docs, doc)
	}
	return docs, nil
}

func (f *flattener) add(doc properties, p property, depth int) error {
	if p.node.Kind == yaml.AliasNode {
		p.node = p.node.Alias
	}
	if depth > maxDepth {
		return fmt.Errorf("line %d: nests deeper than the limit of %d, or has an alias of itself", p.line, maxDepth)
	}
	if p.node.Kind != yaml.MappingNode {
		p.text = strings.ReplaceAll(textOf(p.node), f.at, "@")
		doc[p.name] = p
		doc[relaxed(p.name)] = p
	}
	f.room -= nodeBytes + len(p.name) + len(p.text) + len(p.node.Content)
	if f.room < 0 {
		return fmt.Errorf("line %d: %w", p.line, errGrows)
	}
	for _, child := range p.children() {
		if err := f.add(doc, child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// children returns what a mapping holds, each before those that override it.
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
	room       int // bytes left of maxTreeBytes
}

func newEnvironment(p properties) *environment {
	return &environment{properties: p, resolved: make(map[string]binding), room: maxTreeBytes}
}

var unfilled = regexp.MustCompile(`^@[\w.-]+@$`)

func (e *environment) lookup(name string) binding {
	upper := strings.ToUpper(strings.ReplaceAll(name, ".", "_"))
	for _, variable := range []string{name, strings.ReplaceAll(upper, "-", ""), strings.ReplaceAll(upper, "-", "_")} {
		if b := fromEnvironment(variable); b.err == nil {
			return b
		}
	}
	key := name
	if name == strings.ToLower(name) && !strings.Contains(name, "_") { // only such a name matches loosely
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

func (e *environment) resolve(p property) (string, error) {
	switch {
	case p.unsure:
		return "", p.ambiguity()
	case p.node.Style == 0 && unfilled.MatchString(p.text):
		return "", p.errorf("is a Maven @placeholder@; read the file that the build writes")
	case strings.ContainsRune(p.text, utf8.RuneError):
		return "", p.errorf("is not UTF-8; save the file as UTF-8")
	}
	vars := newVariables(e.lookup)
	masked := vars.mask(p.text)
	text, err := vars.unmask(masked, e.room)
	e.room -= len(text)
	if e.room < 0 {
		return "", errGrows
	}
	// Not wrapped: p is set, so a default in the placeholder that names it must not apply.
	if name, unset := errors.AsType[unsetError](err); unset && vars.isAll(masked) {
		return "", p.errorf("%s", name.Error())
	} else if unset {
		return "", p.errorf("has a ${...} in it whose variable is not set") // the name may be part of a password
	}
	return text, err
}
