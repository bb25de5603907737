package election

import (
	"encoding/json"
	"slices"
	"strings"
	"sync"

	"github.com/corral/corral/internal/base/instance"
	"github.com/corral/corral/internal/base/monotime"
)

// maxFailureBytes limits the text of a rule's failure, which the rule's own code can make long.
const maxFailureBytes = 4096

// Details are the part of a leader's report that is only for an operator. Older releases ignore
// these fields, and their reports lack them.
type Details struct {
	// Instance is the reporter's host name and process id.
	Instance string `json:",omitempty"`
	// Complete is the time of the last report without a problem that the reporter has seen, in
	// microseconds by the board's clock. It passes from leader to leader, so that a restart does
	// not hide how long following has been failing.
	Complete int64 `json:",omitempty"`
	// Failure describes a rule that has failed lately in the reporter.
	Failure string `json:",omitempty"`
}

var processName = sync.OnceValue(func() string {
	name, _ := instance.Name("") // only a given name can be refused
	return name
})

// NewDetails returns the Details of this process. failure may be nil.
func NewDetails(complete int64, failure error) Details {
	d := Details{Instance: processName(), Complete: complete}
	if failure != nil {
		d.Failure = Shorten(failure.Error(), maxFailureBytes)
	}
	return d
}

// Shorten cuts a text for a report after limit bytes, and marks the cut.
func Shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

// A report holds the fields that this package reads of the JSON that package follow posts.
type report struct {
	Details
	By      string
	Started int64
	Rules   map[string]struct{ Text, SameAs string }
}

func parseReport(text string) (r report, ok bool) {
	err := json.Unmarshal([]byte(text), &r)
	return r, err == nil && len(r.Rules) > 0
}

// problems returns the distinct reasons why rules are not followed, in sorted order.
func (r report) problems() []string {
	var texts []string
	for _, problem := range r.Rules {
		if problem.Text != "" && problem.SameAs == "" {
			texts = append(texts, problem.Text)
		}
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

// completeAt returns when every rule was last known to be followed, or 0 if r does not say. The
// report speaks of the time at.
func (r report) completeAt(at int64) int64 {
	if len(r.problems()) == 0 {
		return at
	}
	return r.Complete
}

// CompleteAt returns when every rule was last known to be followed, in microseconds by the board's
// clock. It returns 0 if the board's report does not say.
func (s Seat) CompleteAt() int64 {
	r, ok := parseReport(s.Report)
	if !ok {
		return 0
	}
	return r.completeAt(s.Now - monotime.Now().Sub(s.ReportAt).Microseconds())
}
