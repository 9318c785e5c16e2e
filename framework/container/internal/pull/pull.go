// Package pull pulls an image with timeouts, so that a stalled registry cannot block a run.
package pull

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/moby/moby/client"
)

// Limits bound a pull: Stall is the longest time without progress, and Total the longest time in all.
type Limits struct{ Stall, Total time.Duration }

// PullImage pulls ref, and returns once the engine has it.
func PullImage(ctx context.Context, engine client.ImageAPIClient, ref string, options client.ImagePullOptions, limits Limits) error {
	ctx, expire := context.WithTimeoutCause(ctx, limits.Total, fmt.Errorf("the pull did not end within %s", limits.Total))
	defer expire()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(limits.Stall, func() { cancel(fmt.Errorf("the pull made no progress for %s", limits.Stall)) })
	defer watchdog.Stop()

	response, err := engine.ImagePull(ctx, ref, options)
	if err == nil {
		defer response.Close()
		err = readProgress(ctx, response, func() { watchdog.Reset(limits.Stall) })
	}
	return cmp.Or(context.Cause(ctx), err)
}

type layerState struct {
	status string
	done   int64
}

// readProgress reads the engine's reports to their end. One that repeats a layer's state is no progress.
func readProgress(ctx context.Context, response client.ImagePullResponse, onProgress func()) error {
	layers := map[string]layerState{}
	for message, err := range response.JSONMessages(ctx) {
		if err != nil {
			return err
		}
		if message.Error != nil {
			return message.Error
		}
		state := layerState{status: message.Status}
		if message.Progress != nil {
			state.done = message.Progress.Current
		}
		if layers[message.ID] != state {
			layers[message.ID] = state
			onProgress()
		}
	}
	return nil
}
