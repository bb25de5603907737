package main

import (
	_ "embed" // for the usage
	"errors"
	"flag"
	"io"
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
	literal             bool // there was a "--"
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

// parse takes flags from anywhere before "--", and returns the other words.
func (o *options) parse(args []string, env func(string) string) (words []string, _ error) {
	flags := o.flags()
	for len(args) > 0 {
		if err := flags.Parse(args); err != nil {
			return nil, flagError(err)
		}
		rest := flags.Args()
		taken := len(args) - len(rest)
		o.literal = taken > 0 && args[taken-1] == "--"
		if o.literal || len(rest) == 0 {
			words = append(words, rest...)
			break
		}
		words, args = append(words, rest[0]), rest[1:]
	}

	given := make(map[string]bool)
	flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
	switch {
	case given["redis"] && given["config"]:
		return nil, misuse("give -redis or -config, not both")
	case given["redis"] && o.url == "", given["config"] && o.config == "": // an unset variable must not select another Redis
		return nil, misuse("the value of -redis or -config is empty")
	case strings.Contains(o.config+o.caCert+o.cert+o.key, "://"):
		return nil, misuse("a URL was given in place of a file: it goes after -redis")
	case o.prefix == "" || strings.ContainsAny(o.prefix, "{}"):
		return nil, misuse("-prefix must not be empty, or have a brace")
	case o.timeout < 100*time.Millisecond || o.timeout > time.Hour:
		return nil, misuse("-timeout must be from 100ms to 1h")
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
		return misuse("there is no flag %s; put -- before a key that starts with -", name)
	}
	return misuse("%s", text)
}

// withoutURL is for quoting an argument that may be a misplaced URL, with its password.
func withoutURL(text string) string {
	if scheme, _, ok := strings.Cut(text, "://"); ok {
		return scheme + "://…"
	} else if at := strings.LastIndex(text, "@"); at >= 0 {
		return "…" + text[at:]
	}
	return text
}
