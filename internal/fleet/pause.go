package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
)

const (
	pauseLeaseName  = "pause"
	pauseAnnotation = "nodesteward.dev/pause"
)

// Pause keeps voluntary drains from starting, and from replacing or rebooting their nodes.
type Pause struct {
	// Namespace is that of the agents to which it applies. It is not stored.
	Namespace string    `json:"namespace,omitempty"`
	Reason    string    `json:"reason,omitempty"`
	Since     time.Time `json:"since,omitzero"`
	// Until is zero for a pause that lasts until it is lifted.
	Until time.Time `json:"until,omitzero"`
}

type storedPause struct {
	departure.Versioned
	Pause
}

// pauseOf returns nil for a pause that has run out. One that cannot be read is in force.
func pauseOf(l *lease, now time.Time) *Pause {
	var stored storedPause
	if err := json.Unmarshal([]byte(l.Annotations[pauseAnnotation]), &stored); err != nil {
		stored.Pause = Pause{Reason: "its Lease is unreadable", Since: l.CreationTimestamp.Time}
	}
	stored.Namespace = l.Namespace
	if !stored.Until.IsZero() && !now.Before(stored.Until) {
		return nil
	}
	return &stored.Pause
}

// Pauses returns the pauses in force, at most one for each namespace.
func Pauses(ctx context.Context, leases kube.Leases, now time.Time) (pauses []Pause, err error) {
	list, err := leases.List(ctx, metav1.ListOptions{LabelSelector: roleLabel + "=" + rolePause})
	if err != nil {
		return nil, fmt.Errorf("read the pause: %w", err)
	}
	for i := range list.Items {
		if pause := pauseOf(&list.Items[i], now); pause != nil {
			pauses = append(pauses, *pause)
		}
	}
	return pauses, nil
}

// SetPause starts a pause, or replaces the one in force.
func SetPause(ctx context.Context, leases kube.Leases, pause Pause) error {
	pause.Namespace = ""
	text, err := json.Marshal(storedPause{Pause: pause})
	if err != nil {
		return err
	}
	wanted := newLease(pauseLeaseName, rolePause)
	wanted.Annotations = map[string]string{pauseAnnotation: string(text)}
	return put(ctx, leases, wanted)
}

// LiftPause ends the pause, and reports whether one was in force.
func LiftPause(ctx context.Context, leases kube.Leases) (was bool, err error) {
	pauses, err := Pauses(ctx, leases, time.Now())
	if err != nil {
		return false, err
	}
	if err := leases.Delete(ctx, pauseLeaseName, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return false, err
	}
	return len(pauses) > 0, nil
}

// Paused reports whether this agent's namespace is paused.
func (s *Slots) Paused(ctx context.Context) (bool, error) {
	pauses, err := Pauses(ctx, s.config.Leases, time.Now())
	return len(pauses) > 0, err
}
