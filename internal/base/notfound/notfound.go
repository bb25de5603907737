// Package notfound distinguishes absence, a loader's report that a key has no value, from a failure
// of the loader. Packages cache and loader use it.
package notfound

import (
	"database/sql"
	"errors"
	"reflect"
	"slices"
)

// ErrNotFound is the error that users know as loader.ErrNotFound.
var ErrNotFound = errors.New("corral: not found")

// An Error is what a cache returns for an absent key, whether the loader, L1 or L2 reported it. It
// matches each of the errors by which a cache's loaders may report absence.
type Error struct{ sentinels []error }

// New returns the Error of a cache whose Options.NotFound is own, which may be nil.
func New(own error) *Error {
	e := &Error{[]error{ErrNotFound, sql.ErrNoRows}}
	if own != nil {
		e.sentinels = append(e.sentinels, own)
	}
	return e
}

func (e *Error) Error() string   { return ErrNotFound.Error() }
func (e *Error) Unwrap() []error { return e.sentinels }

// ReportedBy reports whether a loader's error means absence and nothing else. An error that joins
// several does so only if each of them does: a query that lost its connection has found no rows
// either. A batch's error never does.
func (e *Error) ReportedBy(err error) bool {
	// A match by an Is method is not final, since it may stand for one part of a join further down.
	matchedByIs := false
	for ; err != nil; err = errors.Unwrap(err) {
		if _, fromBatch := err.(*batchError); fromBatch { //nolint:errorlint // This loop unwraps.
			return false
		}
		if _, fromCache := err.(*Error); fromCache || e.isSentinel(err) { //nolint:errorlint // This loop unwraps.
			return true
		}
		isFailure := func(part error) bool { return part != nil && !e.ReportedBy(part) }
		if parts := partsOf(err); slices.ContainsFunc(parts, func(part error) bool { return part != nil }) {
			return !slices.ContainsFunc(parts, isFailure)
		}
		if own, ok := err.(interface{ Is(error) bool }); ok && slices.ContainsFunc(e.sentinels, own.Is) {
			matchedByIs = true
		}
	}
	return matchedByIs
}

// isSentinel first checks that err is comparable, because == would otherwise panic.
func (e *Error) isSentinel(err error) bool {
	return reflect.ValueOf(err).Comparable() && slices.Contains(e.sentinels, err)
}

// partsOf returns the errors that err joins, if it is a join of the standard library or of a common
// package.
func partsOf(err error) []error {
	switch joined := err.(type) { //nolint:errorlint // The caller unwraps.
	case interface{ Unwrap() []error }:
		return joined.Unwrap()
	case interface{ WrappedErrors() []error }: // This is HashiCorp's multierror.
		return joined.WrappedErrors()
	case interface{ Errors() []error }: // This is Kubernetes' Aggregate.
		return joined.Errors()
	}
	return nil
}

// OfBatch marks the error of a BatchFunc, which says that the query failed, and not which keys have
// no value. No cache takes the result for absence, whatever its Options.NotFound. Nor does the
// result match any of e's errors, which would mislead a caller.
func (e *Error) OfBatch(err error) error {
	if slices.ContainsFunc(e.sentinels, func(sentinel error) bool { return errors.Is(err, sentinel) }) {
		err = &maskedError{err, e}
	}
	return &batchError{err}
}

// IsOfBatch reports whether err is, or wraps, an error from OfBatch.
func IsOfBatch(err error) bool {
	_, marked := errors.AsType[*batchError](err)
	return marked
}

// A batchError is the wrapper that OfBatch puts around its cause.
type batchError struct{ cause error }

func (e *batchError) Error() string { return e.cause.Error() }
func (e *batchError) Unwrap() error { return e.cause }

// A maskedError matches all that its cause matches, except absence.
type maskedError struct {
	cause   error
	absence *Error
}

func (e *maskedError) Error() string {
	return "corral: a BatchFunc must leave absent keys out of its map, but failed with: " + e.cause.Error()
}

func (e *maskedError) Is(target error) bool {
	return !e.absence.ReportedBy(target) && errors.Is(e.cause, target)
}

func (e *maskedError) As(target any) bool { return errors.As(e.cause, target) }
