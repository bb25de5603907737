package election

import (
	"encoding/json"
	"slices"
)

// A Report says which rules a leader follows, or why a follower failed to lead. It is stored as
// JSON, which neighbouring releases must be able to read. Its times are in microseconds, by Redis's
// clock.
type Report struct {
	By      string             // By is the reporter's ID in the election.
	Started int64              // Started is when the reporter began to follow.
	Rules   map[string]Problem // Rules has the ID of each of the reporter's rules.
	// Relay is the relay.Format in which the reporter relays rows, or 0 if its release cannot.
	Relay int `json:",omitempty"`

	// The remaining fields are for operators. The reports of older releases lack them.

	// Instance is the reporter's host name and process ID.
	Instance string `json:",omitempty"`
	// Complete is the time of the last report without a problem that the reporter has seen. It
	// passes from leader to leader, so that a restart does not hide how long following has failed.
	Complete int64 `json:",omitempty"`
	// Failure is the error of a rule that has recently failed on the reporter.
	Failure string `json:",omitempty"`
}

// A Problem is an error in the form in which followers exchange it, in a Report or through a Queue.
// The zero Problem stands for no error.
type Problem struct {
	Text  string `json:",omitempty"`
	Setup bool   `json:",omitempty"` // The error is in the database's set-up.
	// SameAs is the ID of another rule in the Report that has the same problem. Text is then
	// abridged, and is there only for releases that do not know this field.
	SameAs string `json:",omitempty"`
}

// decodeReport returns nil if text is not a report.
func decodeReport(text string) *Report {
	var r Report
	if json.Unmarshal([]byte(text), &r) != nil || len(r.Rules) == 0 {
		return nil
	}
	return &r
}

// problems returns the distinct reasons why rules are not followed, in sorted order.
func (r *Report) problems() []string {
	var texts []string
	for _, problem := range r.Rules {
		if problem.Text != "" && problem.SameAs == "" {
			texts = append(texts, problem.Text)
		}
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

// completeAt returns when every rule was last known to be followed, or 0 if r does not say.
func (r *Report) completeAt(reportAt int64) int64 {
	if len(r.problems()) == 0 {
		return reportAt
	}
	return r.Complete
}
