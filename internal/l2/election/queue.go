package election

import (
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

var (
	errQueueFull     = errors.New("the relay's queue is full")
	errBadQueueReply = errors.New("the reply of the relay's queue cannot be read")
)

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

// run runs queue.lua, and returns a reply of at least minFields fields.
func (q *Queue) run(minFields int, args ...any) ([]any, error) {
	op := redisx.Op{Call: &q.call, Args: args}
	q.executor.Do(&op)
	fields, _ := op.Reply.([]any)
	switch {
	case op.Err != nil:
		return nil, op.Err
	case len(fields) == 1 && fields[0] == "full":
		return nil, errQueueFull
	case len(fields) == 1 && fields[0] == "lost":
		return nil, ErrQueueLost
	case len(fields) < minFields:
		return nil, errBadQueueReply
	}
	return fields, nil
}

// Peek returns the tables that the reader subscribes to, and its latest token. Both are "" if there
// is no reader.
func (q *Queue) Peek() (tables, token string, _ error) {
	fields, err := q.run(2, "peek")
	if err != nil {
		return "", "", err
	}
	tables, _ = fields[0].(string)
	token, _ = fields[1].(string)
	return tables, token, nil
}

// Append adds a message, which must be the next of the current stream or the first of a new one.
// It is safe to retry.
func (q *Queue) Append(id MessageID, message []byte) error {
	_, err := q.run(1, "append", id.Stream, id.Number, message)
	return err
}

// Open makes r the reader in place of any other, and returns the ID of the oldest message.
func (q *Queue) Open(r Reader, tables string) (MessageID, error) {
	first, _, err := q.runAsReader("open", r.ID, r.TTL.Milliseconds(), tables)
	return first, err
}

// Read stores the reader's token, drops the messages up to number confirmed, and returns some
// messages with the ID of the first. That ID differs from the ID that was asked for if the stream
// has changed, or if messages are missing.
func (q *Queue) Read(r Reader, token string, from MessageID, confirmed int64) (MessageID, []string, error) {
	return q.runAsReader("read", r.ID, r.TTL.Milliseconds(), token, from.Stream, from.Number, confirmed)
}

// runAsReader runs an operation that replies with a MessageID and any number of messages.
func (q *Queue) runAsReader(args ...any) (first MessageID, messages []string, _ error) {
	const headerFields = 3
	fields, err := q.run(headerFields, args...)
	if err != nil {
		return MessageID{}, nil, err
	}
	first.Stream, _ = fields[1].(string)
	first.Number, _ = fields[2].(int64)
	for _, field := range fields[headerFields:] {
		message, _ := field.(string)
		messages = append(messages, message)
	}
	return first, messages, nil
}
