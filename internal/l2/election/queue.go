package election

import (
	_ "embed" // for the script
	"errors"
	"time"

	"github.com/corral/corral/internal/redisx"
)

var (
	//go:embed queue.lua
	queueLua    string
	queueScript = redisx.NewPublishingScript("queue", queueLua)
)

const relayInfix = ":relay:"

// The refusals of a Queue.
var (
	ErrQueueFull = errors.New("the relay's queue is full")
	ErrQueueLost = errors.New("the relay's queue was lost, or has passed to another instance")
)

var errQueueReply = errors.New("the relay's queue gave a reply that cannot be read")

// A Queue carries entries from a board's leader to one reader. It is one key, of a limited size,
// and expires when nobody reads it. Its hints are those of its board.
type Queue struct {
	link *redisx.Executor
	call redisx.Call
}

// A Cursor names an entry. The entries of a stream are numbered from 1, and never change.
type Cursor struct {
	Stream string // "" before the first entry of any stream
	Number int64
}

// A Reader is who reads a Queue.
type Reader struct {
	ID   string
	Keep time.Duration // how long the Queue outlasts each of its calls
}

// RelayName returns the name of the board where the readers of another board's queue meet.
func RelayName(board, queue string) string { return board + relayInfix + queue }

// Queue returns the way to the board's queue called name. The board must have a Redis.
func (b *Election) Queue(name string) *Queue {
	channelAndTopic := b.call.Args[:2:2]
	key := b.call.Keys[0] + relayInfix + name
	return &Queue{b.link, redisx.Call{Script: queueScript, Keys: []string{key}, Args: channelAndTopic}}
}

// do returns the fields of a reply, of which there must be at least some number.
func (q *Queue) do(least int, args ...any) ([]any, error) {
	op := redisx.Op{Call: &q.call, Args: args}
	q.link.Do(&op)
	fields, _ := op.Reply.([]any)
	switch {
	case op.Err != nil:
		return nil, op.Err
	case len(fields) == 1 && fields[0] == "full":
		return nil, ErrQueueFull
	case len(fields) == 1 && fields[0] == "lost":
		return nil, ErrQueueLost
	case len(fields) < least:
		return nil, errQueueReply
	}
	return fields, nil
}

// Peek returns what the reader subscribes to, and its latest token. They are "" if there is no
// reader.
func (q *Queue) Peek() (tables, token string, _ error) {
	fields, err := q.do(2, "peek")
	if err != nil {
		return "", "", err
	}
	tables, _ = fields[0].(string)
	token, _ = fields[1].(string)
	return tables, token, nil
}

// Append adds an entry, which must be the next of the present stream or the first of a new one. It
// may be repeated.
func (q *Queue) Append(at Cursor, entry []byte) error {
	_, err := q.do(1, "append", at.Stream, at.Number, entry)
	return err
}

// Open makes r the reader in place of any other, and returns the oldest entry that is kept.
func (q *Queue) Open(r Reader, tables string) (Cursor, error) {
	fields, err := q.do(3, "open", r.ID, r.Keep.Milliseconds(), tables)
	if err != nil {
		return Cursor{}, err
	}
	return cursorOf(fields), nil
}

// Read posts a token, lets the entries up to confirmed go, and returns some entries with the place
// of the first. That place is not from if the stream is another, or if entries are missing.
func (q *Queue) Read(r Reader, token string, from Cursor, confirmed int64) (Cursor, []string, error) {
	fields, err := q.do(3, "read", r.ID, r.Keep.Milliseconds(), token, from.Stream, from.Number, confirmed)
	if err != nil {
		return Cursor{}, nil, err
	}
	entries := make([]string, len(fields)-3)
	for i, field := range fields[3:] {
		entries[i], _ = field.(string)
	}
	return cursorOf(fields), entries, nil
}

func cursorOf(fields []any) (c Cursor) {
	c.Stream, _ = fields[1].(string)
	c.Number, _ = fields[2].(int64)
	return c
}
