package main

import (
	_ "embed" // The usage text is embedded.
	"errors"
	"flag"
	"io"
	"slices"
	"strings"
	"time"
)

//go:embed usage.txt
var usage string

type options struct {
	url, config, prefix string
	caCert, cert, key   string
	timeout             time.Duration
	json, yes, all      bool
	sawDoubleDash       bool
}

func (o *options) flags() *flag.FlagSet {
	flags := flag.NewFlagSet("corral", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&o.url, "redis", "", "")
	flags.StringVar(&o.config, "config", "", "")
	flags.StringVar(&o.prefix, "prefix", "corral", "")
	flags.StringVar(&o.caCert, "cacert", "", "")
	flags.StringVar(&o.cert, "cert", "", "")
	flags.StringVar(&o.key, "key", "", "")
	flags.DurationVar(&o.timeout, "timeout", 3*time.Second, "")
	flags.BoolVar(&o.json, "json", false, "")
	flags.BoolVar(&o.yes, "yes", false, "")
	flags.BoolVar(&o.all, "all", false, "")
	return flags
}

// parse sets o from the flags, which may be anywhere before "--", and returns the other arguments.
func (o *options) parse(args []string, env func(string) string) (words []string, _ error) {
	flags := o.flags()
	for len(args) > 0 {
		if err := flags.Parse(args); err != nil {
			return nil, flagError(err)
		}
		rest := flags.Args()
		taken := len(args) - len(rest)
		o.sawDoubleDash = taken > 0 && args[taken-1] == "--"
		if o.sawDoubleDash || len(rest) == 0 {
			words = append(words, rest...)
			break
		}
		words = append(words, rest[0])
		args = rest[1:]
	}

	given := make(map[string]bool)
	flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
	switch {
	case given["redis"] && given["config"]:
		return nil, usageErrorf("give -redis or -config, not both")
	case given["redis"] && o.url == "", given["config"] && o.config == "":
		// An unset shell variable must not make the command fall back to another Redis.
		return nil, usageErrorf("the value of -redis or -config is empty")
	case strings.Contains(o.config+o.caCert+o.cert+o.key, "://"):
		return nil, usageErrorf("a URL was given in place of a file: it goes after -redis")
	case o.prefix == "" || strings.ContainsAny(o.prefix, "{}"):
		return nil, usageErrorf("-prefix must not be empty, or have a brace")
	case o.timeout < 100*time.Millisecond || o.timeout > time.Hour:
		return nil, usageErrorf("-timeout must be from 100ms to 1h")
	case !given["redis"] && !given["config"]:
		o.url = env("REDIS_URL")
	}
	return words, nil
}

func flagError(err error) error {
	if errors.Is(err, flag.ErrHelp) {
		return err
	}
	text := withoutURL(err.Error())
	if name, ok := strings.CutPrefix(text, "flag provided but not defined: "); ok {
		return usageErrorf("there is no flag %s; put -- before a key that starts with -", name)
	}
	return usageErrorf("%s", text)
}

// withoutURL makes an argument safe to print, in case it is a misplaced URL with a password.
func withoutURL(text string) string {
	if scheme, _, ok := strings.Cut(text, "://"); ok {
		return scheme + "://…"
	}
	if at := strings.LastIndex(text, "@"); at >= 0 {
		return "…" + text[at:]
	}
	return text
}

const maxSuggested = 5

// suggest returns text to append to a message, which lists the names that are close to typed. It
// returns "" if none is.
func suggest(typed string, names []string) string {
	typed = strings.ToLower(typed)
	distance := func(name string) int { return editDistance(typed, strings.ToLower(name)) }
	near := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return distance(name) > max(2, len(typed)/4) && !strings.Contains(strings.ToLower(name), typed)
	})
	if len(near) == 0 {
		return ""
	}
	slices.SortStableFunc(near, func(a, b string) int { return distance(a) - distance(b) })
	return " (near it: " + strings.Join(near[:min(len(near), maxSuggested)], ", ") + ")"
}

// editDistance returns the Levenshtein distance between a and b.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			substitution := diagonal
			if a[i] != b[j] {
				substitution++
			}
			diagonal = row[j+1]
			row[j+1] = min(substitution, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
