// Package poll repeats a check until it succeeds. Every wait for a condition and every retry is built on it.
package poll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/etcdconform/etcdconform/internal/sleep"
)

// Options bound a call of Until. The zero value polls until the context ends.
type Options struct {
	// Timeout bounds all attempts together. The default is no limit but the context's.
	Timeout time.Duration
	// AttemptTimeout bounds the first attempt. Later attempts get half of the elapsed time in addition, so that
	// a slow call succeeds in the end. The default is no limit but Timeout.
	AttemptTimeout time.Duration
	// Interval is the delay between attempts. The default grows with the elapsed time from 1 ms to 100 ms, so that
	// short waits end promptly and long waits use little CPU.
	Interval time.Duration
}

// Error is the error of a call of Until that timed out or was cancelled.
type Error struct {
	// Cause is the timeout, or the cause of the context's cancellation.
	Cause error
	// Last is the error of the last attempt that ended by itself. It is nil if there was none.
	Last error
}

func (e *Error) Error() string {
	if e.Last == nil {
		return e.Cause.Error()
	}
	return fmt.Sprintf("%v; last seen: %v", e.Cause, e.Last)
}

// Unwrap returns Cause, and Last if it is not nil.
func (e *Error) Unwrap() []error {
	if e.Last == nil {
		return []error{e.Cause}
	}
	return []error{e.Cause, e.Last}
}

type permanentError struct{ error }

// NewPermanentError wraps err so that Until returns it without another attempt. It returns nil if err is nil.
func NewPermanentError(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

// Until calls check until it returns nil or a permanent error. If ctx ends or the timeout expires first, it
// returns an *Error.
func Until(ctx context.Context, options Options, check func(context.Context) error) error {
	if options.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, options.Timeout, fmt.Errorf("gave up after %s", options.Timeout))
		defer cancel()
	}
	deadline, hasDeadline := ctx.Deadline()
	var last error
	for start := time.Now(); ctx.Err() == nil; {
		attemptCtx, cancel := ctx, context.CancelFunc(func() {})
		if options.AttemptTimeout > 0 {
			attemptCtx, cancel = context.WithTimeout(ctx, options.AttemptTimeout+time.Since(start)/2)
		}
		err := check(attemptCtx)
		cancel()
		if err == nil {
			return nil
		}
		if permanent, ok := errors.AsType[permanentError](err); ok {
			return permanent.error
		}
		// gRPC can see the deadline pass before the context does.
		if ctx.Err() == nil && (!hasDeadline || time.Now().Before(deadline)) {
			last = err
		}
		_ = sleep.For(ctx, cmp.Or(options.Interval, min(time.Millisecond+time.Since(start)/20, 100*time.Millisecond)))
	}
	return &Error{Cause: context.Cause(ctx), Last: last}
}
