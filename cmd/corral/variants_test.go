package main

import (
	"slices"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestTheCommandDoesNotCountAsAnotherKeyFormat(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	type key struct{ Tenant, User int }
	c, err := cache.New(s.client(""), "rows", cache.Options[key, int]{TTL: time.Hour, LocalBytes: -1})
	Must(t, err)
	Must(t, c.SetMany(ctx, map[key]int{{1, 1}: 1, {1, 2}: 2, {1, 3}: 3}))

	s.run("get", "rows", "1:1").expect(0)
	s.run("del", "rows", "1:1").expect(0)
	Must(t, c.Delete(ctx, key{1, 2}))
	left, err := c.GetMany(ctx, []key{{1, 1}, {1, 2}, {1, 3}})
	Must(t, err)
	Equal(t, "entries left", len(left), 1)
	Equal(t, "the one that nobody deleted", left[key{1, 3}], 3)
}

func TestQuotedKeysAndUUIDsHaveVariants(t *testing.T) {
	const id = "f47ac10b58cc4372a5670e02b2c3d479"
	for given, meant := range map[string]string{
		"'alice'":                                  "alice",
		" 'alice', ":                               "alice",
		"“alice”":                                  "alice",
		"‘alice’":                                  "alice",
		"f47ac10b-58cc-4372-a567-0e02b2c3d479":     id,
		"F47AC10B58CC4372A5670E02B2C3D479":         id,
		"'F47AC10B-58CC-4372-A567-0E02B2C3D479', ": id,
		"'F47AC10B-58CC-4372-A567-0E02B2C3D479'":   "F47AC10B-58CC-4372-A567-0E02B2C3D479",
	} {
		variants := withVariants(given)
		Equal(t, given+" is deleted as given", slices.Contains(variants, given), true)
		Equal(t, given+" is deleted as "+meant, slices.Contains(variants, meant), true)
	}
	for _, given := range []string{"'", "'alice", "“alice'", "CAFE", "ORDER-10B-58CC-4372-A567-0E02B2C3D47"} {
		Equal(t, "variants of "+given, len(withVariants(given)), 1)
	}
}
