package diff

import "strings"

// maxPath keeps the path through a long chain readable.
const maxPath = 300

// A Difference is something wrong at one place in a value. Its path has no index and no
// map key, which could be users' data.
type Difference struct {
	Path string // such as ".Orders[].Total"
	Err  error
}

func (f *Difference) Error() string { return f.Path + ": " + f.Err.Error() }
func (f *Difference) Unwrap() error { return f.Err }

// In returns err, unless it is nil, as a Finding that is one step further in.
func In(step string, err error) error {
	if err == nil {
		return nil
	}
	return in(step, err)
}

func in(step string, err error) *Difference {
	f, ok := err.(*Difference) //nolint:errorlint // one inside a marshaler's error is of another value
	if !ok {
		return &Difference{step, err}
	}
	path := step + f.Path
	if len(path) > maxPath {
		path = strings.ToValidUTF8(path[:maxPath], "") + "…"
	}
	return &Difference{path, f.Err}
}
