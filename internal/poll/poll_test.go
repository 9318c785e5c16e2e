package poll

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

var errNotYet = errors.New("not yet")

func TestUntilRepeatsUntilSuccess(t *testing.T) {
	attemptCount := 0
	require.NoError(t, Until(t.Context(), Options{}, func(context.Context) error {
		if attemptCount++; attemptCount < 3 {
			return errNotYet
		}
		return nil
	}))
	require.Equal(t, 3, attemptCount)
}

func TestUntilStopsAtAPermanentError(t *testing.T) {
	err := Until(t.Context(), Options{}, func(context.Context) error { return fmt.Errorf("wrapped: %w", NewPermanentError(errNotYet)) })
	require.Equal(t, errNotYet, err)
}

func TestTimeoutReportsTheLastCompletedAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		err := Until(t.Context(), Options{Timeout: time.Minute}, func(ctx context.Context) error {
			if time.Since(start) < time.Second {
				return errNotYet
			}
			<-ctx.Done()
			return ctx.Err()
		})
		require.EqualError(t, err, "gave up after 1m0s; last seen: not yet")
		require.ErrorIs(t, err, errNotYet)
	})
}

func TestAttemptTimeoutGrowsUntilASlowCallSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		require.NoError(t, Until(t.Context(), Options{Timeout: time.Minute, AttemptTimeout: time.Second}, func(ctx context.Context) error {
			select {
			case <-time.After(5 * time.Second):
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}))
	})
}
