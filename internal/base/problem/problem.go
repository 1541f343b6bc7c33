// Package problem owns the errors that users read: a cause, a next step, and
// whether the fault lies in what they typed.
package problem

import (
	"errors"
	"fmt"
	"strings"

	"github.com/siderolabs/gen/xslices"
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
	return e.cause.Error() + nextIndent + e.next
}

// nextIndent stands between a cause and its next step.
const nextIndent = "\n  "

// Cause returns what went wrong, with all that wrapping has put before it, but without the next step.
//
// Cause and NextStep read the outermost message, and not the fields of a wrapped Error: a wrapper
// may have taken secrets out of the message, and some libraries keep only the message.
func Cause(err error) string {
	cause, _, _ := strings.Cut(err.Error(), nextIndent)
	return cause
}

// NextStep returns the way out that err carries, or "".
func NextStep(err error) string {
	_, next, _ := strings.Cut(err.Error(), nextIndent)
	return next
}

// OneLine gives the cause and the next step as consecutive sentences, for a warning or a form.
func OneLine(err error) string { return strings.Replace(err.Error(), nextIndent, ". ", 1) }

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
	return xslices.FlatMap(joined.Unwrap(), Split)
}
