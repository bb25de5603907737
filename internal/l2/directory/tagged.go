package directory

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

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

// A scanRefusal is Redis's last refusal of a SCAN. Each new hash gets one more try.
type scanRefusal struct {
	id    string // id is the hash for which SCAN was refused.
	proxy bool   // proxy means that the endpoint caused the refusal, and not an ACL.
}

// A scanFailure is the last SCAN that an outage ended.
type scanFailure struct {
	err error
	at  time.Time
}

// Tagged returns the caches that a tag delete must reach. That takes one round trip, except at the
// first use of a new hash, which needs a SCAN. Tagged gives up on the SCAN only when Timeout has
// passed and ctx has ended too. With an error, it still returns the names that it knows.
func (d *Directory) Tagged(ctx context.Context) (Tagged, error) {
	found, err := d.readTagged(false)
	refusal := d.scanRefusal.Load()
	if err != nil || found.scanned || (refusal != nil && refusal.id == found.id) {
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
	refusal := d.scanRefusal.Load()
	proxy := refusal != nil && refusal.proxy
	skipsScan := triedScan || refusal != nil

	// Behind a proxy, the previous release lists its caches without saying which have tags.
	op := d.newOp(taggedScript, skipsScan, proxy)
	d.Executor.Do(op)
	reply, err := d.readReply(op, 6)
	if err != nil {
		return Tagged{}, err
	}
	found := Tagged{scanned: reply[2] == int64(1)}
	found.id, _ = reply[0].(string)
	strictAwaited := reply[3] == int64(1)
	relistMillis, _ := reply[4].(int64)
	names, _ := reply[5].([]any)
	for _, name := range names {
		found.Names = append(found.Names, fmt.Sprint(name))
	}
	found.Names = distinctNames(found.Names)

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
	done := d.scans.DoChan(id, func() (any, error) { return nil, d.addScanned(id) })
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

// addScanned adds the caches that SCAN finds to the hash with that ID. A log does not say whether
// its cache has tags, so they all count as tagged. An endpoint without SCAN is not an error.
func (d *Directory) addScanned(id string) error {
	if failure := d.scanFailure.Load(); failure != nil && time.Since(failure.at) < rescanPause {
		return failure.err
	}
	if err := d.Executor.ProbeTopology(); err != nil {
		return err
	}
	if _, cluster := d.Redis.(*redis.ClusterClient); !cluster && d.Executor.Sharded() {
		d.scanRefusal.Store(&scanRefusal{id: id, proxy: true}) // SCAN would show one shard at best.
		return nil
	}

	names, err := scanNames(d.Closing, d.Redis, d.Prefix, d.Timeout)
	if IsRefusal(err) {
		d.Logger.Info("corral: Redis refuses SCAN, so Client.DeleteTags reaches only caches that have listed themselves",
			"refusal", err)
		d.scanRefusal.Store(&scanRefusal{id: id, proxy: !redis.IsPermissionError(err)})
		return nil
	}
	if err != nil {
		err = fmt.Errorf("the SCAN for caches failed: %w", err)
		d.scanFailure.Store(&scanFailure{err, time.Now()})
		return err
	}
	if err := d.Include(names); err != nil {
		return err
	}
	return d.markDone(id, []string{":scanned"})
}
