package node

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nodesteward/nodesteward/internal/retry"
)

var (
	revertBackoff = retry.Backoff{First: 250 * time.Millisecond, Max: 10 * time.Minute}
	errReverted   = errors.New("another writer keeps undoing the agent's changes to the Node; is a second agent running there?")
)

// reverts spaces out the writes that only put back what this client wrote last. Without that, two
// writers that disagree would rewrite the Node for ever, and every watcher of Nodes would hear of it.
type reverts struct {
	mu      sync.Mutex
	written nodeFields
	// reverted is by the first field of the patch.
	reverted map[string]*revertedByOthers
}

// revertedByOthers paces the writes of a field that another writer keeps changing back.
type revertedByOthers struct {
	pause func() time.Duration
	next  time.Time
}

// revertedIn returns nil for a patch that says something new. A cordon is always put back.
func (r *reverts) revertedIn(p nodePatch) *revertedByOthers {
	for path, value := range p.changes {
		if last, known := r.written[path]; !known || last != value || path == cordonPath && value != "" {
			return nil
		}
	}
	key := slices.Min(slices.Collect(maps.Keys(p.changes)))
	if f := r.reverted[key]; f == nil || time.Since(f.next) > revertBackoff.Max {
		r.reverted[key] = &revertedByOthers{pause: revertBackoff.Pauses()}
	}
	return r.reverted[key]
}

func (r *reverts) admit(p nodePatch) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if f := r.revertedIn(p); f != nil && time.Now().Before(f.next) {
		return errReverted
	}
	return nil
}

// note takes a patch that was written.
func (r *reverts) note(p nodePatch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if f := r.revertedIn(p); f != nil {
		f.next = time.Now().Add(f.pause())
	}
	maps.Copy(r.written, p.changes)
}
