// Package sleep provides a sleep that a context can cancel.
package sleep

import (
	"context"
	"time"
)

// For sleeps until duration has elapsed or ctx ends. It returns the cause of ctx, which is nil unless ctx has ended.
func For(ctx context.Context, duration time.Duration) error {
	if duration > 0 {
		select {
		case <-time.After(duration):
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}
