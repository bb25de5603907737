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

// profileProperty returns the property that limits doc to some profiles. Before Spring Boot 2.4,
// that was spring.profiles.
func (doc properties) profileProperty() property {
	return cmp.Or(doc["spring.config.activate.onprofile"], doc["spring.profiles"])
}

func (doc properties) condition() condition {
	return condition{doc.profileProperty().text, doc["spring.config.activate.oncloudplatform"].text}
}

// applyProfiles merges the documents that apply, with later ones overriding earlier ones. Java may
// get its profiles from a command line that Go cannot see. So if no profile is named, the
// properties of every profile are merged and marked as ambiguous, and using one of them is an
// error.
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
		when := doc.condition()
		if when.profile != "" && len(active) > 0 {
			applies, valid := matchProfiles(when.profile, active)
			if !valid {
				return nil, doc.profileProperty().errorf("must be names of profiles, joined by commas, !, &, | and parentheses")
			}
			if !applies {
				continue
			}
			matched = true
		}
		if when.platform != "" && platform != "" && !strings.EqualFold(when.platform, platform) {
			continue
		}
		profileUnknown := when.profile != "" && len(active) == 0
		platformUnknown := when.platform != "" && platform == ""
		ambiguous := profileUnknown || platformUnknown
		if ambiguous && when == onlyCondition {
			ambiguous = false
			only.asValue(r).warn("is read as the file's only one, though nothing says that its profile is active")
		}
		for name, p := range doc {
			p.ambiguous = ambiguous
			all[name] = p
		}
	}

	hasOwnProfile := len(active) > 0 && !active["default"]
	if named, ok := common["spring.profiles.active"]; ok && hasOwnProfile && !matched {
		named.asValue(r).warn("no document here is for the active profiles, and application-<profile>.yml is not read")
	}
	return newEnvironment(all), nil
}

// soleConfig returns the configuration and its condition if exactly one document has a
// configuration. Otherwise it returns zero values.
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

// activeProfiles returns the profiles that are named, and those added by include and group.
func (e *environment) activeProfiles() map[string]bool {
	names := func(b binding) []string { return profileName.FindAllString(b.value, -1) }
	named := e.lookup("spring.profiles.active")
	if len(names(named)) == 0 && (named.err == nil || isUnset(named.err)) {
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

// matchProfiles evaluates a list of profile expressions, such as prod & !eu. It translates them
// into a Go build constraint, which has the same grammar with different operators.
func matchProfiles(list string, active map[string]bool) (applies, valid bool) {
	list = profileName.ReplaceAllStringFunc(list, func(name string) string { return strconv.FormatBool(active[name]) })
	expr, err := constraint.Parse("//go:build (" + profileOperators.Replace(list) + ")")
	if err != nil {
		return false, false
	}
	return expr.Eval(func(tag string) bool { return tag == "true" }), true
}
