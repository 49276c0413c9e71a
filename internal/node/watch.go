package node

import (
	"context"
	"time"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/retry"
)

// idleBackoff keeps the two watches of an idle agent under 0.25 requests a second while the API server fails.
var idleBackoff = retry.Backoff{First: 250 * time.Millisecond, Max: 8 * time.Second, Jitter: 0.25}

// SetUrgent makes a failing watch retry within 2 s. Otherwise it backs off, to spare an API server in trouble.
func (c *Client) SetUrgent(on bool) {
	if c.urgent.Swap(on) != on {
		c.urgencyChanged.Fire()
	}
}

// watchOptions has a back-off of its own. The reflector's grows to a minute, which is half of a spot notice.
func (c *Client) watchOptions() kube.WatchOptions {
	pause := idleBackoff.Pauses()
	return kube.WatchOptions{Stream: true, Pause: func(ctx context.Context, failing bool) {
		urgencyChanged := c.urgencyChanged.Next()
		if !failing || c.urgent.Load() {
			pause = idleBackoff.Pauses()
			return
		}
		select {
		case <-ctx.Done():
		case <-urgencyChanged:
		case <-time.After(pause()):
		}
	}}
}
