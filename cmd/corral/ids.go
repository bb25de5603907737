package main

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/corral/corral/internal/keys/keyid"
)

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
