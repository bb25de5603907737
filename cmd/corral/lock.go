package main

import (
	"context"
	"fmt"

	"github.com/corral/corral/cmd/corral/internal/lockinfo"
)

type lockReport struct {
	Name        string        `json:"name"`
	Kind        lockinfo.Kind `json:"kind"`
	Doubtful    bool          `json:"doubtful,omitempty"`
	Left        *span         `json:"left_seconds,omitempty"` // Negative means no expiry.
	Token       int64         `json:"token,omitempty"`
	Holders     []owner       `json:"holders"`
	HolderCount int           `json:"holder_count"`
	Queue       []owner       `json:"queue"`
	QueueLength int           `json:"queue_length"`
	Writer      *owner        `json:"waiting_writer,omitempty"`
	Listeners   *int          `json:"listeners,omitempty"`
}

// An owner is a holder of a lock, or a waiter in its queue.
type owner struct {
	ID       string          `json:"id"`
	Origin   lockinfo.Origin `json:"origin"`
	Instance string          `json:"instance,omitempty"`
	Side     lockinfo.Kind   `json:"side,omitempty"`
	Holds    int64           `json:"holds,omitempty"`
	Left     *span           `json:"left_seconds,omitempty"` // Only readers have this.
	Overdue  bool            `json:"overdue,omitempty"`
}

func (s *session) lock(ctx context.Context, operands []string) error {
	info, err := s.describeLock(ctx, operands[0])
	if err == nil {
		s.print(lockReportOf(info))
	}
	return err
}

func (s *session) describeLock(ctx context.Context, name string) (lockinfo.Info, error) {
	info, err := lockinfo.Describe(ctx, s.rdb, name)
	switch {
	case err != nil:
		return info, fmt.Errorf("cannot read the lock: %w", err)
	case info.Kind == lockinfo.NotALock:
		return info, fmt.Errorf("the key %s holds data that is not a lock", quote(name))
	case info.InstanceErr != nil:
		s.note("some instances' names cannot be read: %v", info.InstanceErr)
	}
	return info, nil
}

func ownerOf(o lockinfo.Owner) owner { return owner{ID: o.ID, Origin: o.Origin, Instance: o.Instance} }

func lockReportOf(info lockinfo.Info) lockReport {
	r := lockReport{
		Name: info.Name, Kind: info.Kind, Doubtful: info.Doubtful, Token: info.Token,
		Holders: []owner{}, HolderCount: info.HolderCount, Queue: []owner{}, QueueLength: info.QueueLength,
	}
	if info.Kind != lockinfo.Free {
		r.Left = new(span(info.Left))
	}
	for _, h := range info.Holders {
		o := ownerOf(h.Owner)
		o.Side = h.Side
		o.Holds = h.Count
		if h.Side == lockinfo.Read {
			o.Left = new(span(h.Left))
		}
		if info.Doubtful {
			o.ID = "" // If the key is not a lock, this would be an application's data.
		}
		r.Holders = append(r.Holders, o)
	}
	for _, w := range info.Queue {
		o := ownerOf(w.Owner)
		o.Overdue = w.Overdue
		r.Queue = append(r.Queue, o)
	}
	if info.Writer != nil {
		r.Writer = new(ownerOf(*info.Writer))
	}
	if info.Listeners >= 0 {
		r.Listeners = &info.Listeners
	}
	return r
}

func (r lockReport) table() (t table) {
	t.add("lock", quote(r.Name))
	t.add("kind", string(r.Kind))
	if r.Doubtful {
		t.add("", "the owner is neither a Corral nor a Java client: this is another library's lock, or data")
	}
	if r.Left != nil && *r.Left < 0 {
		t.add("time left", "no expiry")
	} else if r.Left != nil {
		t.add("time left", r.Left.String()+", unless it is renewed")
	}
	if r.Token > 0 {
		t.add("token", fmt.Sprint(r.Token))
	}
	addOwners(&t, "holder", r.Holders, r.HolderCount)
	addOwners(&t, "queue", r.Queue, r.QueueLength)
	if r.Writer != nil {
		t.add("waiting writer", r.Writer.String())
	}
	if r.Listeners != nil && *r.Listeners > 0 {
		t.add("waiting", count(*r.Listeners, "client")+" listening for a release")
	}
	return t
}

func addOwners(t *table, label string, listed []owner, total int) {
	for _, o := range listed {
		t.add(label, o.String())
		label = ""
	}
	if total > len(listed) {
		t.add(label, fmt.Sprint(total-len(listed), " not listed"))
	}
}

func (o owner) String() string {
	text := "unknown"
	switch {
	case o.Instance != "":
		text = quote(o.Instance)
	case o.Origin == lockinfo.Java:
		text = "Java"
	case o.Origin == lockinfo.Corral:
		text = "Go, unnamed"
	}
	if o.ID != "" {
		text += " (" + quote(o.ID) + ")"
	}
	if o.Side != "" {
		text += ", " + string(o.Side)
	}
	if o.Holds > 1 {
		text += fmt.Sprintf(", %d holds", o.Holds)
	}
	if o.Left != nil {
		text += fmt.Sprintf(", %v left", *o.Left)
	}
	if o.Overdue {
		text += ", overdue"
	}
	return text
}
