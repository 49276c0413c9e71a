package status

import (
	"context"
	"time"

	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/kube"
)

// Pause holds the voluntary drains of the agents in one namespace.
type Pause = fleet.Pause

func (f *Fleet) readPauses(ctx context.Context, leases kube.Leases) {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	var err error
	f.Pauses, err = fleet.Pauses(ctx, leases, f.Time)
	if err == nil {
		f.Halts, err = fleet.Halts(ctx, leases)
	}
	if err != nil {
		f.PauseUnknown = "a pause is not shown: " + err.Error()
	}
}

func describePause(p Pause, now time.Time) string {
	text := "PAUSED"
	if !p.Since.IsZero() {
		text += " " + since(p.Since, now) + " ago"
	}
	text += " in namespace " + p.Namespace
	if p.Until.IsZero() {
		text += ", until nodesteward resume"
	} else {
		text += ", ends " + relative(p.Until, now)
	}
	if p.Reason != "" {
		text += ": " + p.Reason
	}
	return text
}
