package redisson

import (
	"crypto/rand"
	"fmt"
	"regexp"
	"slices"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
)

const springConfig = "spring.redis.redisson.config"

// springKeys lists the properties that can hold the configuration, in order of preference.
// Redisson's starter reads only the first two.
var springKeys = []string{
	springConfig, "spring.redis.redisson.file",
	"spring.data.redis.redisson.config", "spring.data.redis.redisson.file",
}

var (
	springAtMargin = regexp.MustCompile(`(?m)^["']?spring["']?[.:]`)
	modeAtMargin   = regexp.MustCompile(`(?m)^["']?\w+Servers?Config\b`)
	mavenToken     = regexp.MustCompile(`([:-] +)@([\w.-]+@)`)
	fileName       = regexp.MustCompile(`^(classpath\*?:\S+|\S+\.(ya?ml|json))$`)
)

// springSource returns the Redisson configuration inside a Spring application.yml. It returns nil
// if text is not a Spring file.
func springSource(text string, r *report) (*source, error) {
	if !strings.Contains(text, "spring") {
		return nil, nil
	}
	// A Maven placeholder such as @project.version@ is not valid YAML until the build fills it in.
	// It is seldom about Redis, so its opening @ is replaced to let the file parse.
	f := flattener{atToken: "v" + rand.Text(), bytesLeft: maxTreeBytes}
	masked := jsonAsYAML(mavenToken.ReplaceAllString(text, "${1}"+f.atToken+"${2}"))
	nodes, err := parseYAML(masked)
	if err != nil && springAtMargin.MatchString(text) && !modeAtMargin.MatchString(text) {
		return nil, syntaxError(err, masked, sameLine)
	}
	if !isSpring(nodes) {
		return nil, nil
	}

	var docs []properties
	for _, node := range nodes {
		doc := make(properties)
		if err := f.add(doc, property{line: node.Line, node: node.Content[0]}, 0); err != nil {
			return nil, err
		}
		docs = append(docs, doc)
	}
	env, err := applyProfiles(docs, r)
	if err != nil {
		return nil, err
	}
	config, err := chooseConfig(env.properties, r)
	if err != nil {
		return nil, err
	}
	if imports, ok := env.properties["spring.config.import"]; ok {
		imports.asValue(r).warn("is not followed; what it imports may override this file in Java")
	}
	return inlineSource(config, env, text, r)
}

// isSpring reports whether docs have Spring's keys at the top level, and no Redisson mode there.
func isSpring(docs []*yaml.Node) (found bool) {
	for _, doc := range docs {
		root := doc.Content[0]
		for i := 0; root.Kind == yaml.MappingNode && i < len(root.Content); i += 2 {
			key := root.Content[i].Value
			if slices.Contains(modes, mode(key)) {
				return false
			}
			found = found || strings.HasPrefix(key+".", "spring.")
		}
	}
	return found
}

// chooseConfig returns the property that holds the configuration.
func chooseConfig(all properties, r *report) (chosen property, _ error) {
	for _, key := range springKeys {
		switch p := all[key]; {
		case chosen.node != nil && p.text != "":
			p.asValue(r).warn("is ignored, as %s on line %d overrides it", chosen.name, chosen.line)
		case chosen.node != nil:
		case p.ambiguous:
			return p, p.ambiguityError()
		case p.text == "":
		case strings.HasSuffix(key, ".file") || fileName.MatchString(p.text):
			return p, p.errorf("names another file, and Go has no classpath; load that file instead")
		default:
			chosen = p
		}
	}
	if chosen.node == nil {
		return chosen, noConfigError(all)
	}
	if relaxed(chosen.name) != springConfig {
		chosen.asValue(r).warn("is read here, but Redisson's starter reads only %s; check that Java uses it", springConfig)
	}
	return chosen, nil
}

// noConfigError returns the error for a Spring file that has no usable Redisson configuration.
func noConfigError(all properties) error {
	line := 0
	for name, p := range all {
		nested := strings.HasPrefix(name, "spring.") && strings.Contains(name, ".redis.redisson.config.")
		if nested && (line == 0 || p.line < line) {
			line = p.line
		}
	}
	if line > 0 {
		return fmt.Errorf("line %d: %s: must be text, or Java does not see it; write config: | above its keys", line, springConfig)
	}
	return fmt.Errorf("no mode: this Spring file has no %s for the active profiles; "+
		"spring.redis.host and the like are not read", springConfig)
}

// inlineSource returns the text of the property config as a source. file is the whole Spring file.
func inlineSource(config property, env *environment, file string, r *report) (*source, error) {
	src := &source{vars: newVariables(env.lookup), fileLine: config.lineMapper(file)}
	src.text = src.vars.mask(config.text)
	// The entire configuration may be in one variable, as in config: ${REDISSON_CONFIG}.
	if trimmed := strings.TrimSpace(src.text); src.vars.isSingleToken(trimmed) {
		text, err := src.vars.unmask(trimmed, maxFileBytes)
		if err != nil {
			return nil, config.errorf("%w", err)
		}
		src.text = src.vars.mask(text)
	}

	for i, line := range strings.Split(config.text, "\n") {
		isComment := strings.HasPrefix(strings.TrimSpace(line), "#")
		for _, parts := range placeholder.FindAllStringSubmatch(line, -1) {
			usesDashDefault := strings.HasPrefix(parts[2], ":-") && isUnset(env.lookup(parts[1]).err)
			if usesDashDefault && !isComment {
				at := value{report: r, line: src.fileLine(i + 1)}
				at.warn("Spring keeps the dash of ${NAME:-default} in the default, and Go does not; write ${NAME:default}")
			}
		}
	}
	return src, nil
}

// lineMapper returns a function that maps a line of p's text to its line in file. A block scalar (|
// or >) keeps every word but may lose line breaks, so the mapping counts words. For any other
// scalar, every line maps to the line where the scalar starts.
func (p property) lineMapper(file string) func(int) int {
	if p.node.Style&(yaml.LiteralStyle|yaml.FoldedStyle) == 0 {
		return func(int) int { return p.node.Line }
	}
	wordsBefore := func(text string) []int {
		counts := []int{0}
		for line := range strings.Lines(text) {
			counts = append(counts, counts[len(counts)-1]+len(strings.Fields(line)))
		}
		return counts
	}
	inText, inFile := wordsBefore(p.text), wordsBefore(file)
	start := inFile[min(p.node.Line, len(inFile)-1)]
	return func(line int) int {
		word := min(inText[min(line, len(inText))-1], inText[len(inText)-1]-1)
		return sort.SearchInts(inFile, start+word+1)
	}
}
