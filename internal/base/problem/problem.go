// Package problem owns the errors that users read: a cause, a next step, and
// whether the fault lies in what they typed.
package problem

import (
	"errors"
	"fmt"
)

// Error is a failure together with the way out of it.
type Error struct {
	cause error
	next  string
	usage bool
}

// New formats a cause as fmt.Errorf does, %w included.
func New(format string, args ...any) *Error {
	return &Error{cause: fmt.Errorf(format, args...)}
}

// Usage is New for a bad flag or an invalid file, which ends with exit code 2.
func Usage(format string, args ...any) *Error {
	return &Error{cause: fmt.Errorf(format, args...), usage: true}
}

// Next sets the next step, as whole sentences.
func (e *Error) Next(format string, args ...any) *Error {
	e.next = fmt.Sprintf(format, args...)
	return e
}

// Error gives the cause, with the next step indented below it, so that the
// step survives wrapping and reaches Go programs too.
func (e *Error) Error() string {
	if e.next == "" {
		return e.cause.Error()
	}
	return e.cause.Error() + "\n  " + e.next
}

func (e *Error) Unwrap() error { return e.cause }

// Usage reports whether the fault lies in a flag or a file.
func (e *Error) Usage() bool { return e.usage || IsUsage(e.cause) }

// IsUsage reports whether err is a bad flag or an invalid file. Errors of
// other packages join in by having a method Usage() bool.
func IsUsage(err error) bool {
	var usage interface{ Usage() bool }
	return errors.As(err, &usage) && usage.Usage()
}

// Split returns the errors that errors.Join put together, so that each can be
// shown on its own. Any other error is returned alone.
func Split(err error) []error {
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok || errors.Join(joined.Unwrap()...).Error() != err.Error() {
		return []error{err}
	}
	var all []error
	for _, part := range joined.Unwrap() {
		all = append(all, Split(part)...)
	}
	return all
}
