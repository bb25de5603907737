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
	// relistTime is how long a Client that can reach Redis needs to notice a new hash, and to list
	// its caches in it. Its checks are less than two intervals apart.
	relistTime = 2*checkInterval + checkInterval/2
	// rescanPause keeps retries from scanning a Cluster's other nodes non-stop while one is down.
	rescanPause = time.Second
)

var errStillScanning = errors.New("the SCAN for caches has not finished")

// Tagged describes the caches under the prefix that may have tags.
type Tagged struct {
	Names []string
	// MoreUntil, unless zero, means that Names may lack the caches of Strict instances. Those
	// instances will have listed their caches by this time.
	MoreUntil time.Time

	id      string
	scanned bool
}

// A scanner is the state of a Client's attempts to complete the hash by SCAN.
type scanner struct {
	running singleflight.Group

	mu        sync.Mutex
	refusedID string // refusedID is the hash for which SCAN was refused. Each new hash gets one try.
	proxy     bool   // proxy means that the endpoint caused the refusal, and not an ACL.
	failure   error  // failure is the error of the last SCAN that an outage ended.
	failedAt  time.Time
}

// Tagged returns the caches that a tag delete must reach. That takes one round trip, except at the
// first use of a new hash, which needs a SCAN. Tagged gives up on the SCAN only when Timeout has
// passed and ctx has ended too. With an error, it still returns the names that it knows.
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

// readTagged reads the names. Unless the caller is going to SCAN first, the script also records
// that a tag delete has relied on the hash.
func (d *Directory) readTagged(triedScan bool) (Tagged, error) {
	s := &d.scanner
	s.mu.Lock()
	proxy := s.proxy
	skipsScan := triedScan || s.refusedID != ""
	s.mu.Unlock()

	// Behind a proxy, the previous release lists its caches without saying which have tags.
	op := d.newOp(taggedCall, skipsScan, proxy)
	d.Executor.Do(op)
	reply, err := d.readReply(op, 6)
	if err != nil {
		return Tagged{}, err
	}
	id, _ := reply[0].(string)
	scanned := reply[2] == int64(1)
	strictAwaited := reply[3] == int64(1)
	relistMillis, _ := reply[4].(int64)
	found := Tagged{Names: namesIn(reply[5]), id: id, scanned: scanned}

	// Even a SCAN misses a running cache whose log was lost with the hash. The script's count of
	// subscribers proves nothing behind a proxy, or where instances cannot subscribe.
	mayMissStrict := strictAwaited || proxy || d.Hub.Refused()
	if mayMissStrict && relistMillis > 0 {
		found.MoreUntil = time.Now().Add(time.Duration(relistMillis) * time.Millisecond)
	}
	return found, nil
}

// awaitScan shares one SCAN among concurrent callers. The SCAN goes on if they give up, so that a
// retry in the background finds it done.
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

// addScanned adds the caches that SCAN finds to the hash with that ID. A log does not say
// whether its cache has tags, so they all count as tagged. An endpoint without SCAN is not an
// error.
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

	names, err := scanNames(d.Closing, d.Redis, d.Prefix, d.Timeout)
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
	return d.markDone(id, []string{":scanned"})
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
