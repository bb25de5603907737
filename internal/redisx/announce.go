package redisx

import (
	_ "embed" // for the script
	"strings"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	unsentMark        = "corral:unsent"
	publishRetryAfter = 10 * time.Second
)

var (
	//go:embed announce.lua
	announceLua string
	publishCall = &Call{Command: "publish"}
)

// NewPublishingScript is NewScript for sources that call announce, and never return nil. What the
// server does not let them publish, the Link does.
func NewPublishingScript(name string, sources ...string) *Script {
	s := NewScript(name, strings.Replace(announceLua, "--[[ the script ]]", strings.Join(sources, "\n"), 1))
	s.announces = true
	return s
}

// publishUnsent takes the messages that c's script could not publish out of its reply, and sends
// them.
func (l *Executor) publishUnsent(c *command) {
	wrapped, _ := c.result.Val().([]any)
	if len(wrapped) < 2 || wrapped[0] != unsentMark {
		return
	}
	c.result.SetVal(wrapped[1])
	c.err, _ = wrapped[1].(error)
	if int64(monotime.Now()) < l.publishAgain.Load() {
		return
	}
	var ops []*Op
	for rest := wrapped[2:]; len(rest) >= 2; rest = rest[2:] {
		channel, _ := rest[0].(string)
		ops = append(ops, &Op{Call: publishCall, Keys: []string{channel}, Args: rest[1:2]})
	}
	sent := l.Send(ops...) // before the script's caller returns, who may then close the Link
	l.tasks.Go(func() {
		<-sent
		if ops[0].Err == nil || IsTransient(ops[0].Err) {
			return
		}
		l.publishAgain.Store(int64(monotime.Now().Add(publishRetryAfter)))
		if l.opts.OnPublishRefused != nil {
			l.opts.OnPublishRefused()
		}
	})
}
