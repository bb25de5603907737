package main

// This file is the part of get that explains a value which was built from other cached values.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
)

// maxShownInputs is how many keys or tags of one cache the table shows. The JSON has them all.
const maxShownInputs = 20

// An input is what an entry's loader has read from one cache.
type input struct {
	Cache      string    `json:"cache"`
	WholeCache bool      `json:"whole_cache,omitempty"`
	Keys       []shownID `json:"keys,omitempty"`
	Tags       []shownID `json:"tags,omitempty"`
}

// openInputCaches opens the caches that entries were built from, so that the next inspection can
// check their logs. It reports whether it has opened any.
func (s *session) openInputCaches(ctx context.Context, client *cache.Client, own string, entries []l2.InspectedEntry) (bool, error) {
	var names []string
	for _, e := range entries {
		for _, set := range e.Inputs {
			if set.Cache != own && !slices.Contains(names, set.Cache) {
				names = append(names, set.Cache)
			}
		}
	}
	for _, state := range invalidation.Observe(ctx, s.rdb, s.prefix, names...) {
		if state.Err != nil {
			return false, state.Err
		}
		if !state.Exists { // Opening the cache would create its log.
			continue
		}
		if _, err := openAnyCache(client, state.Cache, forReading); err != nil {
			return false, err
		}
	}
	return len(names) > 0, nil
}

// explainNotServed returns the text of err, which says why an entry is not served.
func explainNotServed(err error) string {
	if input, ok := errors.AsType[*l2.InputError](err); ok && errors.Is(err, invalidation.ErrClosed) {
		return fmt.Sprintf("the entry was built from cache %q, whose invalidation log Redis has lost", input.Set.Cache)
	}
	return err.Error()
}

func showInputs(sets []store.InputSet) (inputs []input) {
	for _, set := range sets {
		keys := showIDs(set.Keys)
		for i := range keys {
			if text, ok := set.KeyText(i); ok {
				keys[i].Text = text
			}
		}
		isHidden := func(tag keyid.ID) bool { return invalidation.IsFormID(tag) || tag == l2.AbsenceTag[0] }
		tags := showIDs(slices.DeleteFunc(slices.Clone(set.Tags), isHidden))
		inputs = append(inputs, input{set.Cache, len(keys) == 0, keys, tags})
	}
	return inputs
}

func (in input) addTo(t *table) {
	if in.WholeCache {
		t.add("depends on", in.Cache+": every key")
		return
	}
	t.add("depends on", in.Cache+": "+listInputs(in.Keys))
	if len(in.Tags) > 0 {
		t.add("", "with the tags "+listInputs(in.Tags))
	}
}

func listInputs(ids []shownID) string {
	var names []string
	for _, id := range ids[:min(len(ids), maxShownInputs)] {
		switch {
		case id.Text == "":
			names = append(names, "#"+id.Hash)
		case strings.HasPrefix(id.Text, "#"): // Without quotes, this would pass for a hash.
			names = append(names, strconv.Quote(id.Text))
		default:
			names = append(names, quote(id.Text))
		}
	}
	if more := len(ids) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, " ")
}
