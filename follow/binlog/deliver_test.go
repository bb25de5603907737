package binlog

import (
	"context"
	"testing"

	"github.com/google/uuid"
)

func TestQueueMergesCommitsUpToItsLimit(t *testing.T) {
	const commitsPerBatch = maxBatchWeight / commitWeight
	q := newQueue()
	for i := range commitsPerBatch {
		equal(t, "the error", q.add(t.Context(), &commit{end: position{offset: uint64(i + 1)}}), nil)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	equal(t, "adding to a full queue", q.add(ended, new(commit)), context.Canceled)
	equal(t, "the end of the batch", (<-q.batches).end.offset, commitsPerBatch)
}

func TestGTIDSetJoinsRunsOfEachSource(t *testing.T) {
	const text = "11111111-2222-3333-4444-555555555555"
	plain := gtidSource{server: uuid.MustParse(text)}
	tagged := gtidSource{plain.server, "import"}
	var set gtidSet
	for _, id := range []gtid{{plain, 7}, {tagged, 1}, {plain, 8}, {plain, 10}, {tagged, 2}} {
		set = set.with(id)
	}
	equal(t, "the set", set.String(), text+":7-8,"+text+":import:1-2,"+text+":10-10")
}
