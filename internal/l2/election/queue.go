package election

import (
	"cmp"
	_ "embed" // for go:embed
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

// ErrQueueLost means that the caller's stream, or its time as the queue's reader, is over.
var ErrQueueLost = errors.New("the relay's queue was lost, or has passed to another instance")

var errQueueFull = errors.New("the relay's queue is full")

// A Queue carries messages from an election's leader to one reader. It is one Redis key of limited
// size, and expires when nobody reads it. Its notifications go to the election's topic.
type Queue struct {
	executor *redisx.Executor
	call     redisx.Call
}

// A MessageID names a message. A stream is a run of messages with no gap, numbered from 1.
type MessageID struct {
	Stream string // Stream is "" until the queue has had its first message.
	Number int64
}

// A Reader identifies the reader of a Queue.
type Reader struct {
	ID  string
	TTL time.Duration // TTL is how long the Queue lives after each of the reader's calls.
}

// RelayName returns the name of the election that chooses the reader of another election's queue.
func RelayName(election, queue string) string { return election + relayInfix + queue }

// Queue returns a handle on the election's queue called name. The election must have a Redis.
func (e *Election) Queue(name string) *Queue {
	channelAndTopic := e.call.Args[:2:2]
	key := e.call.Keys[0] + relayInfix + name
	return &Queue{e.executor, redisx.Call{Script: queueScript, Keys: []string{key}, Args: channelAndTopic}}
}

// run runs an operation of queue.lua, and returns the ID and the texts in its reply.
func (q *Queue) run(args ...any) (id MessageID, texts []string, _ error) {
	op := redisx.Op{Call: &q.call, Args: args}
	q.executor.Do(&op)
	fields, _ := op.Reply.([]any)
	switch {
	case op.Err != nil:
		return id, nil, op.Err
	case len(fields) == 1 && fields[0] == "full":
		return id, nil, errQueueFull
	case len(fields) == 1 && fields[0] == "lost":
		return id, nil, ErrQueueLost
	case len(fields) < 2:
		return id, nil, errBadReply
	}

	id.Stream, _ = fields[0].(string)
	id.Number, _ = fields[1].(int64)
	for _, field := range fields[2:] {
		text, _ := field.(string)
		texts = append(texts, text)
	}
	return id, texts, nil
}

// Peek returns the tables that the reader subscribes to, and its latest token. Both are "" if there
// is no reader.
func (q *Queue) Peek() (tables, token string, _ error) {
	_, texts, err := q.run("peek")
	if len(texts) != 2 {
		return "", "", cmp.Or(err, errBadReply)
	}
	return texts[0], texts[1], nil
}

// Append adds a message, which must be the next of the current stream or the first of a new one.
// It is safe to retry.
func (q *Queue) Append(id MessageID, message []byte) error {
	_, _, err := q.run("append", id.Stream, id.Number, message)
	return err
}

// Open makes r the reader in place of any other, and returns the ID of the oldest message.
func (q *Queue) Open(r Reader, tables string) (MessageID, error) {
	first, _, err := q.run("open", r.ID, r.TTL.Milliseconds(), tables)
	return first, err
}

// Read stores the reader's token, drops the messages up to number confirmed, and returns some
// messages with the ID of the first. That ID differs from the ID that was asked for if the stream
// has changed, or if messages are missing.
func (q *Queue) Read(r Reader, token string, from MessageID, confirmed int64) (MessageID, []string, error) {
	return q.run("read", r.ID, r.TTL.Milliseconds(), token, from.Stream, from.Number, confirmed)
}
