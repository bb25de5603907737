package directory

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"

	"github.com/corral/corral/internal/redisx"
)

const (
	// relistTime is how long the Clients that can reach Redis need to notice a new hash, and to
	// list their caches in it. Their checks are less than two intervals apart.
	relistTime = 2*checkInterval + checkInterval/2
	// rescanPause keeps retries from scanning a Cluster's other nodes non-stop while one is down.
	rescanPause = time.Second
)

var errStillScanning = errors.New("the SCAN for caches has not finished")

// Tagged is the caches under the prefix that may have tags.
type Tagged struct {
	Names []string
	// MoreUntil, unless zero, is when Strict instances that may be missing will have listed theirs.
	MoreUntil time.Time

	id      string
	scanned bool
}

// A scanner is the state of a Client's attempts to complete the hash by SCAN.
type scanner struct {
	running singleflight.Group

	mu        sync.Mutex
	refusedID string // The hash for which SCAN was of no use. Each new hash gets one more try.
	proxy     bool   // The reason was the endpoint, and not an ACL.
	failure   error  // The error of the last SCAN that an outage ended.
	failedAt  time.Time
}

// Tagged returns the caches to delete tags in. That takes one round trip, except for the first use
// of a new hash, which waits for a SCAN until both Timeout has passed and ctx has ended. With an
// error, it still returns the names that it knows.
func (d *Directory) Tagged(ctx context.Context) (Tagged, error) {
	found, err := d.readTagged(false)
	if err != nil || found.scanned || d.scanner.refusedFor(found.id) {
		return found, err
	}
	if err := d.awaitScan(ctx, found.id); err != nil {
		return found, err
	}
	return d.readTagged(true)
}

// Include adds caches that a Finder has found, and that may have tags.
func (d *Directory) Include(names []string) error {
	_, err := d.add(names, true, false)
	return err
}

// readTagged reads the names. Redis notes that tags are deleted by them if the hash has been
// scanned, or if no SCAN is to be tried first.
func (d *Directory) readTagged(triedScan bool) (Tagged, error) {
	s := &d.scanner
	s.mu.Lock()
	proxy := s.proxy
	final := triedScan || s.refusedID != ""
	s.mu.Unlock()

	// Behind a proxy, an older release lists its caches without saying which have tags.
	op := d.newOp(taggedCall, final, proxy)
	d.Executor.Do(op)
	reply, err := d.readReply(op, 6)
	if err != nil {
		return Tagged{}, err
	}
	found := Tagged{Names: namesIn(reply[5]), scanned: reply[2] == int64(1)}
	found.id, _ = reply[0].(string)

	// Even a SCAN misses a running cache whose ledger was lost with the hash. The script's count of
	// subscribers proves nothing behind a proxy, or where instances cannot subscribe.
	mayMissStrict := reply[3] == int64(1) || proxy || d.Hub.Refused()
	if newForMillis, _ := reply[4].(int64); mayMissStrict && newForMillis > 0 {
		found.MoreUntil = time.Now().Add(time.Duration(newForMillis) * time.Millisecond)
	}
	return found, nil
}

// awaitScan shares one SCAN among concurrent callers. It goes on if they give up, so that a retry
// in the background finds it done.
func (d *Directory) awaitScan(ctx context.Context, id string) error {
	done := d.scanner.running.DoChan(id, func() (any, error) { return nil, d.addScanned(id) })
	timeout := time.After(d.Timeout)
	var giveUp <-chan struct{}
	for {
		select {
		case result := <-done:
			return result.Err
		case <-timeout:
			giveUp = ctx.Done()
		case <-giveUp:
			return errStillScanning
		case <-d.Closing.Done():
			return redisx.ErrClosed
		}
	}
}

// addScanned adds the caches that SCAN finds to the hash with that id. A ledger does not say
// whether its cache has tags, so they all count as tagged. An endpoint without SCAN is no error.
func (d *Directory) addScanned(id string) error {
	s := &d.scanner
	if err := s.recentFailure(); err != nil {
		return err
	}
	if err := d.Executor.ProbeTopology(); err != nil {
		return err
	}
	if _, cluster := d.Redis.(*redis.ClusterClient); !cluster && d.Executor.Sharded() {
		s.noteRefusal(id, true) // SCAN would show one shard at best.
		return nil
	}

	names, err := scan(d.Closing, d.Redis, d.Prefix, d.Timeout)
	if IsRefusal(err) {
		d.Logger.Info("corral: Redis refuses SCAN, so Client.DeleteTags reaches only caches that have listed themselves",
			"refusal", err)
		s.noteRefusal(id, !redis.IsPermissionError(err))
		return nil
	}
	if err != nil {
		return s.noteFailure(fmt.Errorf("the SCAN for caches failed: %w", err))
	}
	if err := d.Include(names); err != nil {
		return err
	}
	return d.mark(id, []string{":scanned"})
}

func (s *scanner) refusedFor(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refusedID == id
}

func (s *scanner) noteRefusal(id string, proxy bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusedID = id
	s.proxy = proxy
}

func (s *scanner) noteFailure(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure = err
	s.failedAt = time.Now()
	return err
}

func (s *scanner) recentFailure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.failedAt) >= rescanPause {
		return nil
	}
	return s.failure
}
