package redisson

import (
	"cmp"
	"go/build/constraint"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A condition says when a document of a Spring file applies. Either part may be empty.
type condition struct{ profile, platform string }

func (doc properties) profileProperty() property {
	return cmp.Or(doc["spring.config.activate.onprofile"], doc["spring.profiles"]) // the second until Spring Boot 2.4
}

func (doc properties) condition() condition {
	return condition{doc.profileProperty().text, doc["spring.config.activate.oncloudplatform"].text}
}

// applyProfiles merges the documents that apply, the later over the earlier. Java may get
// its profiles from a command line that Go cannot see. So if none is named here, the
// properties of every profile are merged as unsure, and using one is an error.
func applyProfiles(docs []properties, r *report) (*environment, error) {
	common := make(properties)
	for _, doc := range docs {
		if doc.condition() == (condition{}) {
			maps.Copy(common, doc)
		}
	}
	env := newEnvironment(common)
	active := env.activeProfiles()
	platform := env.lookup("spring.main.cloud-platform").value
	only, onlyCondition := soleConfig(docs)

	all, matched := make(properties), false
	for _, doc := range docs {
		c := doc.condition()
		if c.profile != "" && len(active) > 0 {
			applies, valid := matchProfiles(c.profile, active)
			if !valid {
				return nil, doc.profileProperty().errorf("must be names of profiles, joined by commas, !, &, | and parentheses")
			} else if !applies {
				continue
			}
			matched = true
		}
		if c.platform != "" && platform != "" && !strings.EqualFold(c.platform, platform) {
			continue
		}
		unsure := c.profile != "" && len(active) == 0 || c.platform != "" && platform == ""
		if unsure && c == onlyCondition {
			unsure = false
			only.in(r).warn("is read as the file's only one, though nothing says that its profile is active")
		}
		for name, p := range doc {
			p.unsure = unsure
			all[name] = p
		}
	}
	if named, ok := common["spring.profiles.active"]; ok && !matched && len(active) > 0 && !active["default"] {
		named.in(r).warn("no document here is for the active profiles, and application-<profile>.yml is not read")
	}
	return newEnvironment(all), nil
}

// soleConfig returns the configuration and its condition, if just one document has any.
func soleConfig(docs []properties) (only property, when condition) {
	for _, doc := range docs {
		i := slices.IndexFunc(springKeys, func(key string) bool { return doc[key].node != nil })
		if i >= 0 && only.node != nil {
			return property{}, condition{}
		} else if i >= 0 {
			only, when = doc[springKeys[i]], doc.condition()
		}
	}
	return only, when
}

// activeProfiles returns the profiles that are named, with those that they bring in.
func (e *environment) activeProfiles() map[string]bool {
	names := func(b binding) []string { return profileName.FindAllString(b.value, -1) }
	named := e.lookup("spring.profiles.active")
	if len(names(named)) == 0 && (named.err == nil || named.isUnset()) {
		named = e.lookup("spring.profiles.default")
	}
	queue := names(named)
	if len(queue) > 0 {
		queue = append(queue, names(e.lookup("spring.profiles.include"))...)
	}
	active := make(map[string]bool)
	for ; len(queue) > 0; queue = queue[1:] {
		if name := queue[0]; !active[name] {
			active[name] = true
			queue = append(queue, names(e.lookup("spring.profiles.group."+name))...)
		}
	}
	return active
}

var (
	profileName      = regexp.MustCompile(`[^\s,!&|()]+`)
	profileOperators = strings.NewReplacer("&", "&&", "|", "||", ",", ")||(", "\n", " ")
)

// matchProfiles evaluates a list of expressions such as prod & !eu, which but for their
// spelling are Go's build constraints.
func matchProfiles(list string, active map[string]bool) (applies, valid bool) {
	list = profileName.ReplaceAllStringFunc(list, func(name string) string { return strconv.FormatBool(active[name]) })
	expr, err := constraint.Parse("//go:build (" + profileOperators.Replace(list) + ")")
	if err != nil {
		return false, false
	}
	return expr.Eval(func(tag string) bool { return tag == "true" }), true
}
