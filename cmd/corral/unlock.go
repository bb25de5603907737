package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/lock"
)

type unlockReport struct {
	Freed bool `json:"freed"`
	// QueueChecked means that the lock had a fair queue, from which any Java waiters that seem
	// dead were removed.
	QueueChecked bool     `json:"queue_checked,omitempty"`
	Was          lockInfo `json:"was"`
}

func (s *session) unlock(ctx context.Context, operands []string) error {
	info, err := s.findLock(ctx, operands[0])
	if err != nil {
		return err
	}
	if !info.idle() && !s.yes {
		if info, err = s.confirm(ctx, info); err != nil {
			return err
		}
	}
	if !info.idle() && s.yes && info.Doubtful {
		const why = "may be data, as its owner is neither a Corral nor a Java client"
		return fmt.Errorf("the key %s %s: to delete it, leave out -yes and confirm", quote(info.Name), why)
	}

	result := unlockReport{Was: info.redacted()}
	if !info.idle() {
		result.QueueChecked = info.Kind == fairKind || info.Kind == freeKind
		if result.Freed, err = s.forceUnlock(ctx, info); err != nil {
			return err
		}
	}
	s.print(result)
	return nil
}

// confirm shows the lock and asks whether to force it. The answer may take minutes, so confirm
// reads the lock again and returns that. It fails if the lock has gained a holder meanwhile.
func (s *session) confirm(ctx context.Context, shown lockInfo) (lockInfo, error) {
	question := "A holder that is alive goes on working until its next renewal. Force it?"
	if shown.Kind == freeKind {
		question = "Nobody holds it. Drop the Java waiters that seem dead from its queue?"
	}
	fmt.Fprint(s.stderr, shown.redacted().table(), question+" [y/N] ")
	answer, _ := safecall.Run(ctx, func(context.Context) (string, error) {
		return bufio.NewReader(io.LimitReader(s.stdin, 64)).ReadString('\n')
	})
	if !isTerminal(s.stdin) || !strings.HasSuffix(answer, "\n") {
		fmt.Fprintln(s.stderr) // No terminal has echoed a newline after the prompt.
	}
	if answer = strings.ToLower(strings.Trim(answer, "\ufeff \t\r\n")); answer != "y" && answer != "yes" {
		return shown, errors.New("the lock was left as it is: answer y, or give -yes")
	}

	current, err := s.findLock(ctx, shown.Name)
	isNew := func(h owner) bool {
		return !slices.ContainsFunc(shown.Holders, func(old owner) bool { return old.ID == h.ID })
	}
	if err == nil && slices.ContainsFunc(current.Holders, isNew) {
		err = errors.New("the lock has a new holder since it was shown, and was left as it is")
	}
	return current, err
}

func (s *session) forceUnlock(ctx context.Context, info lockInfo) (freed bool, _ error) {
	client, err := lock.NewClient(s.rdb, lock.Options{Timeout: s.timeout, Logger: noLog})
	if err != nil {
		return false, err
	}
	defer client.Close()
	return info.mutex(client).ForceUnlock(ctx)
}

// idle reports whether nobody holds the lock and nobody is in its fair queue.
func (info lockInfo) idle() bool { return info.Kind == freeKind && info.QueueLength == 0 }

// mutex returns the Mutex whose ForceUnlock frees the lock and wakes its waiters, or nil if the
// lock is idle. Forcing a writer also ends its own read holds.
func (info lockInfo) mutex(c *lock.Client) *lock.Mutex {
	if info.Kind == freeKind && !info.idle() {
		return c.Fair(info.Name)
	}
	read, write := c.ReadWrite(info.Name)
	return map[lockKind]*lock.Mutex{
		simpleKind: c.Simple(info.Name), reentrantKind: c.Reentrant(info.Name), fencedKind: c.Fenced(info.Name),
		fairKind: c.Fair(info.Name), readKind: read, writeKind: write,
	}[info.Kind]
}

func (u unlockReport) table() table {
	outcome := "nobody had it"
	if u.Freed {
		outcome = "unlocked"
	}
	if u.QueueChecked {
		outcome += "; Java waiters that seem dead were dropped from its queue. If the queue still does not move, run this again"
	}
	return table{{quote(u.Was.Name) + ": " + outcome}}
}
