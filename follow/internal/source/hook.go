package source

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/corral/corral/internal/base/safecall"
)

// maxRunningHooks is how many calls of BeforeConnect may hang before no more are made.
const maxRunningHooks = 16

// A HookCaller calls a source's BeforeConnect function. The zero value is ready to use.
type HookCaller[Config any] struct{ running atomic.Int32 }

// Call calls hook unless it is nil. It returns when ctx ends, even if the hook has not.
func (h *HookCaller[Config]) Call(ctx context.Context, hook func(context.Context, Config) error, config Config) error {
	if hook == nil {
		return nil
	}
	if h.running.Add(1) > maxRunningHooks {
		h.running.Add(-1)
		return fmt.Errorf("BeforeConnect failed: %d earlier calls have not returned", maxRunningHooks)
	}
	_, err := safecall.Run(ctx, func(ctx context.Context) (struct{}, error) {
		defer h.running.Add(-1)
		return struct{}{}, hook(ctx, config)
	})
	if err != nil {
		return fmt.Errorf("BeforeConnect failed: %w", err)
	}
	return nil
}
