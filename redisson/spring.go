package redisson

import (
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
)

// This file finds the configuration inside a Spring application.yml.

const springConfig = "spring.redis.redisson.config"

// springKeys is in order of preference. Redisson's starter reads only the first two.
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

// springSource returns the configuration that text has inline, or nil if text is not Spring's.
func springSource(text string, r *report) (*source, error) {
	if !strings.Contains(text, "spring") {
		return nil, nil
	}
	// Until Maven fills it in, @project.version@ is not YAML. It is seldom about Redis.
	f := flattener{at: "v" + rand.Text(), room: maxTreeBytes}
	masked := jsonAsYAML(mavenToken.ReplaceAllString(text, "${1}"+f.at+"${2}"))
	nodes, err := parseYAML(masked)
	if err != nil && springAtMargin.MatchString(text) && !modeAtMargin.MatchString(text) {
		return nil, syntaxError(err, masked, sameLine)
	}
	if !isSpring(nodes) {
		return nil, nil
	}
	docs, err := f.flatten(nodes)
	if err != nil {
		return nil, err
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
		imports.in(r).warn("is not followed; what it imports may override this file in Java")
	}
	return inlineSource(config, env, text, r)
}

// isSpring reports whether docs have Spring's keys at the top level, and no mode there.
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
			p.in(r).warn("is ignored, as %s on line %d overrides it", chosen.name, chosen.line)
		case chosen.node != nil:
		case p.unsure:
			return p, p.ambiguity()
		case p.text == "":
		case strings.HasSuffix(key, ".file") || fileName.MatchString(p.text):
			return p, p.errorf("names another file, and Go has no classpath; load that file instead")
		default:
			chosen = p
		}
	}
	if chosen.node == nil {
		return chosen, noConfig(all)
	}
	if relaxed(chosen.name) != springConfig {
		chosen.in(r).warn("is read here, but Redisson's starter reads only %s; check that Java uses it", springConfig)
	}
	return chosen, nil
}

func noConfig(all properties) error {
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
	return errors.New("no mode: this Spring file has no " + springConfig + " for the active profiles; spring.redis.host and the like are not read")
}

func inlineSource(config property, env *environment, file string, r *report) (*source, error) {
	src := &source{vars: newVariables(env.lookup), lineOf: config.lines(file)}
	src.text = src.vars.mask(config.text)
	if whole := strings.TrimSpace(src.text); src.vars.isAll(whole) { // config: ${REDISSON_CONFIG}
		text, err := src.vars.unmask(whole, maxFileBytes)
		if err != nil {
			return nil, config.errorf("%w", err)
		}
		src.text = src.vars.mask(text)
	}
	for i, line := range strings.Split(config.text, "\n") {
		for _, parts := range placeholder.FindAllStringSubmatch(line, -1) {
			if strings.HasPrefix(parts[2], ":-") && env.lookup(parts[1]).isUnset() && !strings.HasPrefix(strings.TrimSpace(line), "#") {
				at := value{report: r, line: src.lineOf(i + 1)}
				at.warn("Spring keeps the dash of ${NAME:-default} in the default, and Go does not; write ${NAME:default}")
			}
		}
	}
	return src, nil
}

// lines maps the lines of p's text to those of the file. A block (| or >) keeps every
// word but may lose line breaks, so words are counted. A string has only its first line.
func (p property) lines(file string) func(int) int {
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
