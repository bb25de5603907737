package redisx

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	framingBytes = 32 // The protocol adds at most about this much to a value.
	getexPause   = time.Minute
)

// SupportsPlainReads reports whether a plain read is known to reach the primary. With 256
// goroutines, an L2 hit costs client and Redis together 8.4 µs of CPU as a plain read, 10.9 µs in a
// merged script, and 19.1 µs in a script run of its own (go run ./bench peers).
func (e *Executor) SupportsPlainReads() bool {
	if e.cluster != nil {
		return !e.cluster.readsReplicas
	}
	return e.standalone && !e.Sharded() && e.topology.reads.Load() == oneServer
}

// A plainRead is the state of a command that reads without a script. Redis gets three things: a
// guard, the MGETs, and the Call's PlainRead command. The guard is a write that changes nothing,
// which a deposed primary refuses. For a single key, GETEX replaces the guard and the MGET: it
// counts as a write, and without options it changes nothing.
type plainRead struct {
	guard   *redis.Cmd // It is nil if GETEX is used.
	replies replyBuffer
	numbers [2]int64
}

// getexSupport tracks whether GETEX works. Older servers, some proxies and some ACLs refuse it.
type getexSupport struct {
	hasWorked   atomic.Bool
	pausedUntil monotime.Atomic
}

// note records the outcome of a GETEX. After a failure, reads use the guard, whose refusal makes
// go-redis drop a connection to a replica. GETEX is tried again only if it has ever worked.
func (g *getexSupport) note(worked bool) {
	switch {
	case !worked && g.hasWorked.Load():
		g.pausedUntil.Store(monotime.Now().Add(getexPause))
	case !worked:
		g.pausedUntil.Store(monotime.Forever)
	case !g.hasWorked.Load():
		g.hasWorked.Store(true)
	}
}

// preparePlainRead sets the key and the arguments of c, whose pipeline has pipelineOps ops in all.
// On Cluster an MGET must keep to one slot, so there c.args holds one MGET for each key.
func (e *Executor) preparePlainRead(c *command, pipelineOps int) {
	c.read = new(plainRead)
	c.args = make([]any, 0, 1+len(c.ops))
	replies := &c.read.replies
	for i, op := range c.ops {
		if i == 0 || e.cluster != nil {
			c.args = append(c.args, "mget")
		}
		c.args = append(c.args, op.Keys[0])
		replies.expectedBytes += op.ExpectedBytes + framingBytes
	}
	replies.maxBytes = 2*replies.expectedBytes + budgetShare(len(c.ops), pipelineOps)

	if len(c.call.Keys) > 0 {
		c.key = c.call.Keys[0]
	} else {
		keys := c.ops[0].Keys
		c.key = keys[len(keys)-1]
	}
}

// queuePlainRead adds c's Redis commands to pipe.
func (rt *roundTrip) queuePlainRead(pipe redis.Pipeliner, c *command) {
	ctx, read := &rt.timeout, c.read
	read.replies.buf = make([]byte, 0, read.replies.expectedBytes+3*framingBytes)
	cmds := make([]redis.Cmder, 0, 3)
	if len(c.args) == 2 && ctx.began >= rt.exec.getex.pausedUntil.Load() {
		c.args[0] = "getex"
		read.guard = nil
	} else {
		// The guard goes first, because go-redis looks only at a pipeline's first reply to decide
		// whether to drop a connection to a replica.
		c.args[0] = "mget"
		read.guard = redis.NewCmd(ctx, "hdel", c.key, "")
		cmds = append(cmds, read.guard)
	}

	argsPerRead := len(c.args)
	if rt.exec.cluster != nil {
		argsPerRead = 2
	}
	for args := range slices.Chunk(c.args, argsPerRead) {
		cmds = append(cmds, redis.NewRawWriteToCmd(ctx, &read.replies, args...))
	}
	cmds = append(cmds, redis.NewRawWriteToCmd(ctx, &read.replies, c.call.PlainRead...))
	_ = pipe.BatchProcess(ctx, cmds...)
}

// plainReadError returns the error of read after an attempt that ended with pipelineErr.
func (e *Executor) plainReadError(read *plainRead, pipelineErr error) error {
	err := pipelineErr
	if err != nil && isReply(err) && len(read.replies.buf) > 0 {
		err = nil // The read got its own replies, so the error is another command's.
	}
	if read.guard != nil {
		return cmp.Or(read.guard.Err(), err)
	}
	if err == nil || IsHangUp(err) {
		refused := err != nil || bytes.HasPrefix(read.replies.buf, []byte("-"))
		e.getex.note(!refused)
	}
	return err
}

// abortsPipeline reports whether err ends a pipeline with a plain read at once, although another
// attempt may well succeed.
func abortsPipeline(err error) bool {
	return errors.Is(err, ErrReplyTooLarge) || IsHangUp(err) || (isReply(err) && IsOutage(err))
}

// failAsTooLarge treats the last attempt as if a plain read's reply had overflowed its buffer.
func (rt *roundTrip) failAsTooLarge() {
	for _, c := range rt.toSend {
		c.err = ErrReplyTooLarge
		if c.read != nil {
			c.read.replies.tooLarge = true
		}
	}
}

// deliverPlainRead writes the results into c's ops. It returns an error only for an outage.
func (c *command) deliverPlainRead() error {
	switch {
	case c.read.replies.tooLarge:
		failOps(c.ops, ErrReplyTooLarge)
	case IsOutage(c.err) && !abortsPipeline(c.err):
		failOps(c.ops, c.err)
		return c.err
	case c.err != nil || !c.read.parse(c.ops, c.call.Numbers):
		failOps(c.ops, ErrDeclined)
	}
	return nil
}

// parse gives ops their values, and reports whether every reply had the expected form.
func (r *plainRead) parse(ops []*Op, numbers int) (ok bool) {
	for _, op := range ops {
		op.Shared = &r.numbers
		op.Err = nil
		op.Value, ok = r.replies.next()
		if !ok {
			return false
		}
	}
	for i := range numbers {
		digits, ok := r.replies.next()
		if !ok {
			return false
		}
		r.numbers[i], _ = strconv.ParseInt(string(digits), 10, 64)
	}
	return true
}

// A replyBuffer receives the raw RESP replies of a plain read as they arrive. It refuses a value
// that is too large before its transfer delays the pipeline, and go-redis drops the connection.
type replyBuffer struct {
	buf           []byte
	expectedBytes int
	maxBytes      int
	tooLarge      bool
}

// Write receives one line of a reply. If it is a value's header, the value follows in ReadFrom.
func (b *replyBuffer) Write(line []byte) (int, error) {
	size, _ := bulkSize(line)
	if len(b.buf)+size > b.maxBytes {
		b.tooLarge = true
		return 0, ErrReplyTooLarge
	}
	b.buf = append(slices.Grow(b.buf, len(line)+size+framingBytes), line...)
	return len(line), nil
}

// ReadFrom is like bytes.Buffer's, but does not reserve 512 more bytes, which would double the
// garbage of a lone read.
func (b *replyBuffer) ReadFrom(r io.Reader) (total int64, err error) {
	for n := 0; err == nil; total += int64(n) {
		b.buf = slices.Grow(b.buf, 1)
		n, err = r.Read(b.buf[len(b.buf):cap(b.buf)])
		b.buf = b.buf[:len(b.buf)+n]
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return total, err
}

// next consumes and returns the next value, skipping array headers. The value is nil for a null
// reply, and ok is false for a reply of any other kind.
func (b *replyBuffer) next() (value []byte, ok bool) {
	const crlf = len("\r\n")
	for {
		end := bytes.IndexByte(b.buf, '\n') + 1
		if end <= crlf {
			return nil, false
		}
		line := b.buf[:end-crlf]
		b.buf = b.buf[end:]

		switch size, isValue := bulkSize(line); {
		case isValue && size+crlf <= len(b.buf):
			value = b.buf[:size:size]
			b.buf = b.buf[size+crlf:]
			return value, true
		case line[0] != '*':
			return nil, string(line) == "_" || string(line) == "$-1"
		}
	}
}

// bulkSize parses line as the header of a value: "$" and the value's size.
func bulkSize(line []byte) (size int, isValue bool) {
	if len(line) < 2 || line[0] != '$' {
		return 0, false
	}
	size, err := strconv.Atoi(string(line[1:]))
	return max(size, 0), err == nil && size >= 0
}
