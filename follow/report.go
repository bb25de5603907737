package follow

import (
	"encoding/json"
	"errors"

	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/l2/election"
)

// Every instance reads the report at each tick, and one error can hold the SQL for every table.
const (
	// maxFullProblems is how many bytes of errors a report takes before it abridges the rest.
	maxFullProblems = 64 << 10
	// maxAbridged is how many bytes are kept of an error that is abridged.
	maxAbridged = 256
)

// A report is what a round, or a failed try at leading, has found. Neighbouring releases read each
// other's.
type report struct {
	By      string
	Started int64              // when that instance did, by the board's clock
	Rules   map[string]problem // by id
	Relay   int                `json:",omitempty"` // the relay.Format in which it relays rows; 0 if it does not
	election.Details
}

// A problem keeps a rule from being vouched for. The zero value is none.
type problem struct {
	Text  string `json:",omitempty"`
	Setup bool   `json:",omitempty"`
	// SameAs is the id of an earlier rule with the same problem. Text is then abridged, and is
	// there for releases that do not know this field.
	SameAs string `json:",omitempty"`
}

func parseReport(text string) (r report, ok bool) { return r, json.Unmarshal([]byte(text), &r) == nil }

func (r *report) has(rule *rule) bool {
	_, has := r.Rules[rule.id]
	return has
}

// problemOf returns why the reporter does not follow a rule that it has, or nil.
func (r *report) problemOf(rule *rule) error {
	p := r.Rules[rule.id]
	if first := r.Rules[p.SameAs]; first.Text != "" {
		p = first
	}
	switch {
	case p.Setup:
		return &source.SetupError{Cause: p.Text}
	case p.Text != "":
		return errors.New(p.Text)
	}
	return nil
}

// packProblems returns the Rules of a report.
func packProblems(rules []*rule, errs map[*rule]error) map[string]problem {
	packed := make(map[string]problem)
	firstWith := make(map[string]string) // It maps a text to the id of the first rule that has it.
	size := 0
	for _, r := range rules {
		err := errs[r]
		if err == nil {
			packed[r.id] = problem{}
			continue
		}
		text := err.Error()
		p := problem{Text: text, Setup: source.IsSetup(err), SameAs: firstWith[text]}
		if p.SameAs != "" || size >= maxFullProblems {
			p.Text = abridge(err)
		}
		if p.SameAs == "" {
			firstWith[text] = r.id
			size += len(text)
		}
		packed[r.id] = p
	}
	return packed
}

// abridge returns the start of an error's text. It drops all of the SQL, since a part of that must
// not be run.
func abridge(err error) string {
	return election.Shorten(source.WithoutSQL(err).Error(), maxAbridged)
}
