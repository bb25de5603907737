package cli

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Flags are a command's flags, with the checks on their values.
type Flags struct {
	*flag.FlagSet
	checks  []func() error
	secrets map[string]string // secrets maps a flag's name to the placeholder for its value.

	redis, svg *string // These are nil unless the command declares them.
}

// Check adds a check, which runs once the flags are parsed.
func (f *Flags) Check(check func() error) { f.checks = append(f.checks, check) }

func within[T cmp.Ordered](f *Flags, name string, value *T, least, most T) *T {
	f.Check(func() error {
		if *value >= least && *value <= most {
			return nil
		}
		return fmt.Errorf("-%s is %v, and must be from %v to %v", name, *value, least, most)
	})
	return value
}

// Count declares an integer flag with a range.
func (f *Flags) Count(name string, value, least, most int, usage string) *int {
	return within(f, name, f.Int(name, value, usage), least, most)
}

// Time declares a duration flag with a range.
func (f *Flags) Time(name string, value, least, most time.Duration, usage string) *time.Duration {
	return within(f, name, f.Duration(name, value, usage), least, most)
}

// Numbers declares a flag of comma-separated numbers, each within a range. The result is sorted and
// has no duplicates.
func (f *Flags) Numbers(name, value string, least, most float64, usage string) *[]float64 {
	list := f.String(name, value, usage)
	numbers := new([]float64)
	f.Check(func() error {
		for text := range strings.SplitSeq(*list, ",") {
			n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			inRange := n >= least && n <= most // This is false for NaN.
			if err != nil || !inRange {
				return fmt.Errorf("-%s is %q, and must be numbers from %v to %v with commas between them", name, *list, least, most)
			}
			*numbers = append(*numbers, n)
		}
		slices.Sort(*numbers)
		*numbers = slices.Compact(*numbers)
		return nil
	})
	return numbers
}

// Scale declares -scale, and returns the function that applies it to a count.
func (f *Flags) Scale() func(int) int {
	scale := within(f, "scale", f.Float64("scale", 1, "multiplies the numbers of keys, entries and callers"), 0.001, 10)
	return func(n int) int { return max(1, int(float64(n)**scale)) }
}

// RedisTimeout declares -redis-timeout, the Timeout of Corral's clients.
func (f *Flags) RedisTimeout(usage string) *time.Duration {
	return f.Time("redis-timeout", 500*time.Millisecond, time.Millisecond, time.Minute, usage)
}

// Only declares -only, and returns a function that reports whether the flag selects a name.
func (f *Flags) Only(names []string) func(string) bool {
	all := strings.Join(names, ", ")
	only := f.String("only", "", "comma-separated `parts` to run, of: "+all)
	picks := func() []string { return strings.FieldsFunc(*only, func(r rune) bool { return r == ',' || r == ' ' }) }
	f.Check(func() error {
		for _, name := range picks() {
			if !slices.Contains(names, name) {
				return fmt.Errorf("-only has %q, which is none of: %s", name, all)
			}
		}
		return nil
	})
	return func(name string) bool { return len(picks()) == 0 || slices.Contains(picks(), name) }
}

// Secret declares a flag whose value is replaced by placeholder in the report.
func (f *Flags) Secret(name, placeholder, usage string) *string {
	f.secrets[name] = placeholder
	return f.String(name, "", usage)
}

// File declares a flag that names a file to write. An unusable path is refused before the run
// starts.
func (f *Flags) File(name, usage string) *string {
	path := f.String(name, "", usage)
	isDir := func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.IsDir()
	}
	f.Check(func() error {
		if *path != "" && (isDir(*path) || !isDir(filepath.Dir(*path))) {
			return fmt.Errorf("-%s %s is not a file in a directory that exists", name, *path)
		}
		return nil
	})
	return path
}

// UseRedis declares -redis, and makes Execute open Session.Redis.
func (f *Flags) UseRedis() {
	f.redis = f.Secret("redis", "URL", "`URL` of a Redis to use (default: start redis-server, else embed miniredis)")
}

// UseSVG declares -svg, for a command that fills Report.Stampede or Report.Overload.
func (f *Flags) UseSVG(subject string) *string {
	f.svg = f.File("svg", "write the chart of "+subject+" to `file`")
	return f.svg
}

func (f *Flags) parse(args []string) error {
	if err := f.Parse(args); err != nil {
		return err
	}
	if f.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", f.Arg(0))
	}
	for _, check := range f.checks {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

// commandLine returns the command that repeats this run.
func (f *Flags) commandLine() string {
	line := f.Name()
	f.Visit(func(given *flag.Flag) {
		value := given.Value.String()
		isSecret := f.secrets[given.Name] != "" && strings.ContainsAny(value, ":=")
		if isSecret || mayHoldPassword(value) {
			value = cmp.Or(f.secrets[given.Name], hidden)
		}
		line += " -" + given.Name + "=" + value
	})
	return line
}
