package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"

	"github.com/corral/corral/cmd/corral/internal/lockinfo"
	"github.com/corral/corral/lock"
)

type unlocked struct {
	Freed bool `json:"freed"`
	// QueueChecked means that the lock had a fair queue, which is now rid of the Java waiters that
	// seem dead.
	QueueChecked bool       `json:"queue_checked,omitempty"`
	Was          lockReport `json:"was"`
}

func (s *session) unlock(ctx context.Context, operands []string) error {
	info, err := s.describeLock(ctx, operands[0])
	switch {
	case err != nil || info.Idle():
	case !s.yes:
		info, err = s.confirm(ctx, info)
	case info.Doubtful:
		err = fmt.Errorf("the key %s may be data, as its owner is neither Corral's nor Java's: to delete it, leave out -yes and answer", quote(info.Name))
	}
	if err != nil {
		return err
	}
	result := unlocked{Was: lockReportOf(info)}
	if !info.Idle() {
		result.QueueChecked = info.Kind == lockinfo.Fair || info.Kind == lockinfo.Free
		if result.Freed, err = s.force(ctx, info); err != nil {
			return err
		}
	}
	s.print(result)
	return nil
}

// confirm asks, and returns the lock as it is after the answer, which may have taken minutes.
func (s *session) confirm(ctx context.Context, shown lockinfo.Info) (lockinfo.Info, error) {
	question := "A holder that is alive goes on working until its next renewal. Force it?"
	if shown.Kind == lockinfo.Free {
		question = "Nobody holds it. Drop the Java waiters that seem dead from its queue?"
	}
	fmt.Fprint(s.stderr, lockReportOf(shown).table(), question+" [y/N] ")
	answer, _ := interruptible(ctx, func() (string, error) { return bufio.NewReader(io.LimitReader(s.stdin, 64)).ReadString('\n') })
	if !isTerminal(s.stdin) || !strings.HasSuffix(answer, "\n") {
		fmt.Fprintln(s.stderr)
	}
	if answer = strings.ToLower(strings.Trim(answer, "\ufeff \t\r\n")); answer != "y" && answer != "yes" {
		return shown, errors.New("the lock was left as it is: answer y, or give -yes")
	}
	now, err := s.describeLock(ctx, shown.Name)
	isNew := func(h lockinfo.Holder) bool {
		return !slices.ContainsFunc(shown.Holders, func(old lockinfo.Holder) bool { return old.ID == h.ID })
	}
	if err == nil && slices.ContainsFunc(now.Holders, isNew) {
		err = errors.New("the lock has a new holder since it was shown, and was left as it is")
	}
	return now, err
}

func (s *session) force(ctx context.Context, info lockinfo.Info) (bool, error) {
	client, err := lock.NewClient(s.rdb, lock.Options{Timeout: s.timeout, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return false, err
	}
	defer client.Close()
	return info.Mutex(client).ForceUnlock(ctx)
}

func (u unlocked) table() table {
	outcome := "nobody had it"
	if u.Freed {
		outcome = "unlocked"
	}
	if u.QueueChecked {
		outcome += "; Java waiters that seem dead were dropped from its queue. If that still does not move, run this again"
	}
	return table{{quote(u.Was.Name) + ": " + outcome}}
}
