package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/cmd/corral/internal/untyped"
	"github.com/corral/corral/internal/cacheaccess"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/keys/keytext"
	"github.com/corral/corral/internal/l2"
)

// A keyReport is what Redis holds for one key. It has an entry for each version of the value type.
type keyReport struct {
	Cache      string    `json:"cache"`
	Key        string    `json:"key"`
	Hash       string    `json:"hash"`
	Entries    []entry   `json:"entries"`
	Unreadable string    `json:"unreadable,omitempty"`
	Loading    *loadLock `json:"loading,omitempty"`
	Failures   int64     `json:"failed_loads,omitempty"`
}

type loadLock struct {
	Instance string   `json:"instance"`
	Left     duration `json:"lease_seconds"`
}

type entry struct {
	NotServed   string    `json:"not_served,omitempty"`
	Age         duration  `json:"age_seconds"`
	Left        duration  `json:"left_seconds"`
	LoadTime    duration  `json:"load_seconds"`
	Size        int       `json:"bytes"`
	Format      int       `json:"format"`
	Fingerprint string    `json:"fingerprint"`
	Tags        []shownID `json:"tags,omitempty"`
	Inputs      []input   `json:"depends_on,omitempty"`
	Provisional bool      `json:"provisional,omitempty"`
	Absent      bool      `json:"absent,omitempty"`
	*untyped.Decoding
	Others []untyped.Decoding `json:"other_readings,omitempty"`
}

func (s *session) get(ctx context.Context, operands []string) error {
	name, text := operands[0], operands[1]
	return s.withCache(name, forReading, func(client *cache.Client, c *anyCache) error {
		internals := cacheaccess.Of[keytext.Verbatim](c)
		key, err := internals.KeyOf(keytext.Verbatim(text))
		if err != nil {
			return err
		}
		found, err := internals.L2.Inspect(key)
		if err != nil {
			return fmt.Errorf("cannot read the entry: %w", err)
		}
		opened, err := s.openInputCaches(ctx, client, name, found.Entries)
		if opened {
			found, err = internals.L2.Inspect(key)
		}
		if err != nil {
			return fmt.Errorf("cannot check the entry's inputs: %w", err)
		}

		r := keyReport{Cache: name, Key: text, Hash: keyid.Format(key.ID), Entries: []entry{}, Failures: found.Failures}
		for _, e := range found.Entries {
			r.Entries = append(r.Entries, entryOf(&e))
		}
		if found.Unreadable != nil {
			r.Unreadable = found.Unreadable.Error()
		}
		if found.Loading {
			r.Loading = &loadLock{found.Loader, duration(found.LockLeft)}
		}
		s.print(r)
		return nil
	})
}

func entryOf(stored *l2.InspectedEntry) entry {
	e := entry{
		Age: duration(stored.Age), Left: duration(stored.TTL), LoadTime: duration(stored.LoadTime),
		Size: stored.Size, Format: stored.Format, Fingerprint: fmt.Sprintf("%016x", stored.Fingerprint),
		Tags: showIDs(stored.Tags), Inputs: showInputs(stored.Inputs), Provisional: stored.Recheck != 0, Absent: stored.Absent,
	}
	if err := stored.NotServed(); err != nil {
		e.NotServed = explainNotServed(err)
	}
	if !stored.Absent {
		decodings := untyped.Decode(stored.Value)
		e.Decoding = &decodings[0]
		e.Others = decodings[1:]
	}
	return e
}

func (r keyReport) table() (t table) {
	t.add("cache", r.Cache)
	t.add("key", quote(r.Key))
	t.add("hash", "#"+r.Hash)
	if r.Loading != nil {
		instance := quote(cmp.Or(r.Loading.Instance, "(unnamed)"))
		t.add("loading", fmt.Sprintf("by %s, with %v of its lease left", instance, r.Loading.Left))
	}
	if r.Failures > 0 {
		t.add("failed", count(int(r.Failures), "load")+" in a row")
	}
	if len(r.Entries) == 0 && r.Unreadable == "" {
		t.add("entry", "none in Redis")
	}
	for _, e := range r.Entries {
		t.add()
		e.addTo(&t)
	}
	if r.Unreadable != "" {
		t.add()
		t.add("served", "no: "+r.Unreadable)
	}
	return t
}

func (e entry) addTo(t *table) {
	if e.NotServed == "" {
		t.add("served", "yes, to instances with this fingerprint")
	} else {
		t.add("served", "no: "+e.NotServed)
	}
	t.add("age", fmt.Sprintf("%v; its load took %v", e.Age, time.Duration(e.LoadTime)))
	if e.Left > 0 {
		t.add("time left", e.Left.String())
	} else {
		t.add("time left", fmt.Sprintf("none: stale for %v", -e.Left))
	}
	if e.Provisional {
		t.add("provisional", "loaded within ReplicaLag of a write, so it is loaded again when that has passed")
	}
	t.add("size", count(e.Size, "byte"))
	t.add("format", fmt.Sprint(e.Format))
	t.add("fingerprint", e.Fingerprint)
	if len(e.Tags) > 0 {
		t.add("tags", joinIDs(e.Tags))
	}
	for _, in := range e.Inputs {
		in.addTo(t)
	}
	if e.Absent {
		t.add("value", "none: the loader did not find the key")
		return
	}
	t.add("codec", e.Codec+", guessed from the bytes")
	addValue(t, "value", e.Decoding)
	for _, other := range e.Others {
		addValue(t, "or as "+other.Codec, &other)
	}
}

func addValue(t *table, label string, d *untyped.Decoding) {
	var text bytes.Buffer
	_ = json.Indent(&text, d.Value, "", "  ")
	t.addLines(label, text.String())
	if d.Truncated {
		t.add("", "(truncated)")
	}
}

// A shownID is a key or tag as Redis knows it. Records and entries hold only its ID, from which the
// text can be recovered only for a small integer.
type shownID struct {
	Hash string `json:"hash"`
	Text string `json:"text,omitempty"`
}

func showIDs(ids []keyid.ID) []shownID {
	shown := make([]shownID, len(ids))
	for i, id := range ids {
		shown[i].Hash = keyid.Format(id)
		if n, ok := id.Integer(); ok {
			shown[i].Text = strconv.FormatInt(n, 10)
		}
	}
	return shown
}

func joinIDs(ids []shownID) string {
	names := make([]string, len(ids))
	for i, id := range ids {
		names[i] = cmp.Or(id.Text, "#"+id.Hash)
	}
	return strings.Join(names, " ")
}
