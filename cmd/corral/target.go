package main

import (
	"strconv"
	"strings"

	"github.com/corral/corral/internal/keys/keyid"
)

// A target is a key or a tag, of which records and entries have only the ID.
type target struct {
	Hash string `json:"hash"`
	Text string `json:"text,omitempty"` // of an integer
}

func targetsOf(ids []keyid.ID) []target {
	targets := make([]target, len(ids))
	for i, id := range ids {
		targets[i].Hash = keyid.Format(id)
		if n, ok := id.Integer(); ok {
			targets[i].Text = strconv.FormatInt(n, 10)
		}
	}
	return targets
}

func joinTargets(targets []target) string {
	names := make([]string, len(targets))
	for i, t := range targets {
		names[i] = t.Text
		if t.Text == "" {
			names[i] = "#" + t.Hash
		}
	}
	return strings.Join(names, " ")
}
