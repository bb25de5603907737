package link

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"unsafe"

	"github.com/redis/go-redis/v9"
)

// Errors of a Glance. Neither says anything of Redis's health: a script can do what it could not.
var (
	ErrDeclined = errors.New("a plain read was refused or redirected")
	ErrNoRoom   = errors.New("a plain read's values were larger than expected")
)

// Glances reports whether a Glance is known to reach the primary.
func (l *Link) Glances() bool {
	if l.cluster != nil {
		return !l.cluster.readsReplicas
	}
	return l.plain && !l.Sharded() && l.survey.reads.Load() == single
}

// A glance is the commands of one Glance call in one pipeline, in this order.
type glance struct {
	guard  *redis.Cmd // a write that changes nothing: see primary.lua
	values values
	beside *redis.Cmd
}

// values takes the replies of a glance's MGETs as they arrive, so that it can refuse one that
// is too large before that holds up the pipeline. go-redis then drops the connection.
type values struct {
	bytes.Buffer
	room, expected int // bytes
	refused        bool
}

// Write gets the lines of a reply. The bytes of each value then come through ReadFrom.
func (v *values) Write(line []byte) (int, error) {
	if size, _ := bulkSize(line); v.Len()+size > v.room {
		v.refused = true
		return 0, ErrNoRoom
	}
	return v.Buffer.Write(line)
}

// bulkSize reads the line that comes before a value.
func bulkSize(line []byte) (size int, isValue bool) {
	if len(line) < 2 || line[0] != '$' {
		return 0, false
	}
	size, err := strconv.Atoi(string(line[1:]))
	return max(size, 0), err == nil && size >= 0
}

// next returns the Reply for the next key, or nil.
func (v *values) next() any {
	for {
		line, _, whole := bytes.Cut(v.Bytes(), []byte("\r\n"))
		if !whole || len(line) == 0 {
			return nil
		}
		v.Next(len(line) + 2)
		switch size, isValue := bulkSize(line); {
		case isValue && size+2 <= v.Len():
			return unsafe.String(&v.Next(size + 2)[0], size)
		case string(line) == "_" || string(line) == "$-1":
			return int64(0)
		case line[0] != '*':
			return nil
		}
	}
}

// prepareGlance readies c, which is part of a pipeline of total ops.
func (x *exchange) prepareGlance(c *command, total int) {
	const framing = 32 // of a value
	c.glance, c.args = new(glance), make([]any, 0, 1+len(c.ops))
	v := &c.glance.values
	for i, op := range c.ops {
		if i == 0 || x.link.cluster != nil { // where an MGET keeps to one slot
			c.args = append(c.args, "mget")
		}
		c.args, v.expected = append(c.args, op.Keys[0]), v.expected+op.Expect+framing
	}
	v.room = 2*v.expected + len(c.ops)*(roomPerOp+lightBytes/total)
	if keys := c.ops[0].Keys; len(c.call.Keys) == 0 {
		c.key = keys[len(keys)-1]
	} else {
		c.key = c.call.Keys[0]
	}
}

func (x *exchange) queueGlance(ctx context.Context, pipe redis.Pipeliner, c *command) {
	g, step := c.glance, len(c.args)
	g.values.Reset()
	g.values.Grow(g.values.expected + bytes.MinRead)
	g.guard = pipe.Do(ctx, "hdel", c.key, "") // first: go-redis drops a replica's connection for its first reply
	if x.link.cluster != nil {
		step = 2
	}
	for args := c.args; len(args) > 0; args = args[step:] {
		_ = pipe.Process(ctx, redis.NewRawWriteToCmd(ctx, &g.values, args[:step]...))
	}
	g.beside = pipe.Do(ctx, c.call.Glance...)
}

// outcome returns the error of g, given that of its pipeline.
func (g *glance) outcome(pipelineErr error) error {
	for _, cmd := range []*redis.Cmd{g.guard, g.beside} {
		switch {
		case cmd.Err() != nil:
			return cmd.Err()
		case cmd.Val() == nil: // a hook failed the pipeline without sending it
			return pipelineErr
		}
	}
	return nil
}

// deliverGlance gives c's ops their results, and returns an error that shows an outage.
func (c *command) deliverGlance() error {
	switch g := c.glance; {
	case g.values.refused:
		failOps(c.ops, ErrNoRoom)
	case c.err == nil && g.beside != nil:
		for _, op := range c.ops {
			if op.Reply, op.Shared, op.Err = g.values.next(), g.beside.Val(), nil; op.Reply == nil {
				op.Err = ErrDeclined
			}
		}
	case IsOutage(c.err) && !errors.Is(c.err, ErrNoRoom):
		failOps(c.ops, c.err)
		return c.err
	default:
		failOps(c.ops, ErrDeclined)
	}
	return nil
}
