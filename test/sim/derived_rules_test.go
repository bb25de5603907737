package sim

// This file checks promise 13. A read of a page counts as a read of each row that the page was
// built from, so package history finds the stale ones. The other rules are here.

import (
	"slices"
	"time"

	"github.com/corral/corral/internal/testenv/history"
)

const (
	needlessBuild   history.Anomaly = "page built again with no cause"
	staleInputKept  history.Anomaly = "page from a stale input was stored"
	staleInputQuiet history.Anomaly = "TrackStale missed a stale input"
)

// eventsOfPageReads returns an event for each row behind each page that was read.
func (ch *checker) eventsOfPageReads() (events []history.Event) {
	for _, read := range ch.pageCalls {
		if read.isBuild() {
			continue
		}
		e := read.event(read.keys[0])
		e.Flags |= ch.pageReadFlags(read)
		if e.Is(history.FlagNoAnswer | history.FlagWrong) {
			events = append(events, *e)
			continue
		}
		for _, key := range read.keys {
			for _, r := range ch.rowsBehind(read, key) {
				ofRow := *e
				ofRow.Key = uint16(r.Key)
				ofRow.Value = r.Version
				if ch.calls[r.Source].kind == history.KindWrite {
					ofRow.Flags |= history.FlagSet
				}
				events = append(events, ofRow)
			}
		}
	}
	return events
}

// event converts c to an event on the first row of one of its pages.
func (c *pageCall) event(key int) *history.Event {
	e := &history.Event{
		Span: c.Span, Kind: history.KindRead, Key: uint16(rowsOfPage(key)[0]), Process: c.by.process, Flags: history.FlagDerived,
	}
	if c.isBuild() {
		e.Kind = history.KindLoad
	}
	return e
}

func (ch *checker) pageReadFlags(read *pageCall) (f history.Flags) {
	switch {
	case read.End == 0, read.err != nil && (read.cancelled || ch.metFailedBuild(read, 0)):
		return history.FlagNoAnswer
	case read.err != nil:
		return history.FlagNoAnswer | history.FlagWrong
	}
	for _, key := range read.keys {
		if p, found := read.pages[key]; found && p.Key != key || len(ch.sourcesOf(read, key)) == 0 {
			return history.FlagWrong
		}
	}
	if read.by.Strict { // It is the options of the rows that count, not those of the pages.
		f |= history.FlagStrict
	}
	if read.wasStale {
		f |= history.FlagStale
	}
	if ch.pageMayFallBack(read) {
		f |= history.FlagFallback
	}
	return f
}

// metFailedBuild is metFailedLoad for pages.
func (ch *checker) metFailedBuild(read *pageCall, lookBack time.Duration) bool {
	s := history.Span{Start: ch.noticedSince(read.Span) - lookBack, End: read.End}
	return slices.ContainsFunc(ch.builds, func(build *pageCall) bool {
		failed := build.err != nil || build.span().End-build.Start >= loadTimeout
		sharesKey := slices.ContainsFunc(build.keys, func(key int) bool { return slices.Contains(read.keys, key) })
		return failed && sharesKey && build.span().Overlaps(s)
	})
}

// pageMayFallBack reports whether StaleIfError may have answered read, or a read that was made to
// build its pages while it waited.
func (ch *checker) pageMayFallBack(read *pageCall) bool {
	if ch.plan.StaleIfError == 0 {
		return false
	}
	nearDeadline := read.deadline != 0 && read.End > read.deadline-prompt
	if nearDeadline || ch.metFailedBuild(read, longestBackoff) {
		return true
	}
	for _, key := range read.keys {
		for _, build := range ch.sourcesOf(read, key) {
			if build.End+timeout > read.Start && build.anyInput(ch.mayFallBack, ch.pageMayFallBack) {
				return true
			}
		}
	}
	return false
}

// anyInput reports whether one of a build's reads of rows or of pages matches.
func (c *pageCall) anyInput(ofRows func(*call) bool, ofPages func(*pageCall) bool) bool {
	for _, key := range c.keys {
		if read := c.rowReads[key]; read != nil && ofRows(read) {
			return true
		}
		if read := c.pageReads[key]; read != nil && ofPages(read) {
			return true
		}
	}
	return false
}

func (c *pageCall) hadStaleInput() bool {
	return c.anyInput(func(read *call) bool { return read.wasStale }, func(read *pageCall) bool { return read.wasStale })
}

// sourcesOf returns the builds that can have given read its answer for a page. There are several
// only for an absent page, which does not name its build.
func (ch *checker) sourcesOf(read *pageCall, key int) (builds []*pageCall) {
	if p, found := read.pages[key]; found {
		return []*pageCall{ch.pageCalls[p.Build]}
	}
	for _, build := range ch.builds {
		_, found := build.pages[key]
		if !found && slices.Contains(build.keys, key) && build.err == nil && build.End != 0 && build.End < read.End {
			builds = append(builds, build)
		}
	}
	return builds
}

// rowsBehind returns the rows from which read's answer for a page was built. For an absent page it
// takes the build that saw the latest row. This guess favours the library.
func (ch *checker) rowsBehind(read *pageCall, key int) (rows []row) {
	for _, build := range ch.sourcesOf(read, key) {
		var own []row
		for _, input := range recipes[key].rows {
			own = append(own, build.rowReads[key].rows[input])
		}
		for _, input := range recipes[key].pages {
			own = append(own, ch.rowsBehind(build.pageReads[key], input)...)
		}
		if rows == nil || own[0].Version > rows[0].Version {
			rows = own
		}
	}
	return rows
}

func (ch *checker) checkPages() {
	for _, c := range ch.pageCalls {
		for _, key := range c.keys {
			if c.isBuild() {
				ch.checkRebuild(c, key)
			} else {
				ch.checkStaleInput(c, key)
			}
		}
	}
}

// checkStaleInput checks that a page that was built from a stale value reached only the callers who
// were waiting for it, and that they were told.
func (ch *checker) checkStaleInput(read *pageCall, key int) {
	p, found := read.pages[key]
	if !found || !ch.pageCalls[p.Build].hadStaleInput() {
		return
	}
	switch build := ch.pageCalls[p.Build]; {
	case read.Start > build.End+ch.deliveryTime(read.Span):
		ch.Note(staleInputKept, history.Unexcused, read.event(key), build.event(key))
	case !read.wasStale:
		ch.Note(staleInputQuiet, history.Unexcused, read.event(key), build.event(key))
	}
}

// checkRebuild checks that something had ended the previous build of a page. Neither a write to
// another row nor the expiry of an input may do so.
func (ch *checker) checkRebuild(build *pageCall, key int) {
	var earlier []*pageCall
	for _, other := range ch.builds {
		if other.id < build.id && slices.Contains(other.keys, key) {
			earlier = append(earlier, other)
		}
	}
	if len(earlier) == 0 || ch.isUnshared(build) {
		return
	}
	// A build gets its lock after the start of its read, and can be given a row whose notification
	// is still on its way.
	previous := earlier[len(earlier)-1]
	since := history.Span{Start: min(previous.cause.Start, build.cause.Start) - prompt, End: build.Start}
	for _, other := range earlier {
		if (other == previous || other.span().Overlaps(since)) && ch.mayHaveEnded(other, since) {
			return
		}
	}
	ch.Note(needlessBuild, history.Unexcused, build.event(key), previous.event(key))
}

// isUnshared reports whether a build ran beside the usual one. The loader of a batch waits for its
// own cache for LockLease at most, in case two batches are waiting for each other.
func (ch *checker) isUnshared(build *pageCall) bool {
	return build.cause.fromBatch && build.Start+time.Microsecond >= build.cause.Start+ch.plan.Lease
}

// mayHaveEnded reports whether a build's pages may have stayed out of the cache, or left it during
// s.
func (ch *checker) mayHaveEnded(build *pageCall, s history.Span) bool {
	pagePlan := ch.plan
	pagePlan.TTL = pagePlan.PageTTL
	unstored := build.End == 0 || build.err != nil || build.hadStaleInput() || ch.deaths[build.by.process] < build.End+prompt
	if unstored || ch.isUnshared(build) || ch.disturbed(s) || s.End >= build.End+pagePlan.freshFor(build.End-build.Start) {
		return true
	}

	inputs := make(map[int]bool)
	ch.addInputs(inputs, build)
	lag := ch.plan.replicaLag()
	// A row that was loaded within ReplicaLag of a write ends when that time has passed.
	reloading := history.Span{Start: s.Start - ch.plan.settings().LongestDerivedWait(), End: s.End - lag}
	return lag > 0 && ch.disturbed(reloading) || slices.ContainsFunc(ch.writes, func(write *call) bool {
		isInput := slices.ContainsFunc(write.keys, func(key int) bool { return inputs[key] })
		return isInput && (write.span().Overlaps(s) || write.span().Overlaps(reloading))
	})
}

// addInputs adds the rows that a build depends on. Each page of a batch depends on all of them.
func (ch *checker) addInputs(inputs map[int]bool, build *pageCall) {
	for _, read := range build.rowReads {
		for _, key := range read.keys {
			inputs[key] = true
		}
	}
	for _, read := range build.pageReads {
		for _, key := range read.keys {
			for _, source := range ch.sourcesOf(read, key) {
				ch.addInputs(inputs, source)
			}
		}
	}
}
