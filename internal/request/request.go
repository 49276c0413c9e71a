// Package request asks a node's agent for a drain, through an annotation on the Node, and follows it to its end.
package request

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/node"
)

// NewID returns an ID for a request.
func NewID() string { return strings.ToLower(rand.Text()[:12]) }

var rollID = regexp.MustCompile(`^[\w.:/@+#=,-]{1,64}$`)

// ValidRollID reports whether a person may name a roll so.
func ValidRollID(id string) bool { return rollID.MatchString(id) }

// Submit puts a request on the Node, unless its request is no longer the one that was shown, and returns the ID.
// If an identical request is in progress, it returns that request's ID, so that a script can run again without
// restarting the drain. Only a roll chooses the ID. The request expires unless an agent takes it up within that time.
func Submit(
	ctx context.Context, client *node.Client, shown *corev1.Node, wanted departure.Request, within time.Duration,
) (id string, err error) {
	wanted.ID = cmp.Or(wanted.ID, NewID())
	err = update(ctx, client, shown, func(n *corev1.Node) error {
		if _, err := node.Load(n); err != nil {
			return fmt.Errorf("%w; is an agent of a newer release running there?", err)
		}
		// An earlier try of this write may have landed.
		id = Current(n).ID
		if id == wanted.ID || InProgress(n, wanted) {
			return nil
		}
		if err := CheckUnchanged(shown, n); err != nil {
			return err
		}
		id, wanted.BootID, wanted.Expires = wanted.ID, "", time.Now().UTC().Add(within).Truncate(time.Second).Add(time.Second)
		if wanted.Action == departure.Reboot {
			wanted.BootID = n.Status.NodeInfo.BootID
		}
		text, err := departure.Encode(&wanted)
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, departure.RequestAnnotation, text)
		return err
	})
	return id, err
}

// InProgress reports whether the node's agent is working on just such a request.
func InProgress(n *corev1.Node, wanted departure.Request) bool {
	current := Current(n)
	state, _ := node.Load(n) // an unreadable record holds nothing
	wanted.ID, wanted.BootID, wanted.Expires, wanted.By = current.ID, current.BootID, current.Expires, current.By
	return state.Record.Holds(departure.Requested, current.ID) && wanted == current
}

// Changed says how a Node differs from the one that was shown.
type Changed string

func (c Changed) Error() string { return string(c) }

// CheckUnchanged returns a Changed if a Node has had another request, or has been replaced, since it was shown.
func CheckUnchanged(shown, now *corev1.Node) error {
	switch text := now.Annotations[departure.RequestAnnotation]; {
	case shown.UID != now.UID:
		return Changed("another machine has its name now")
	case text != "" && text != shown.Annotations[departure.RequestAnnotation]:
		return Changed(fmt.Sprintf("someone else has just asked it to %s", Current(now).Action))
	}
	return nil
}

// IsOpen reports whether the Node has a request that is in force, or that an agent may still take up.
func IsOpen(n *corev1.Node) bool {
	current := Current(n)
	state, _ := node.Load(n) // an unreadable record holds nothing
	if state.Record.Holds(departure.Requested, current.ID) {
		return true
	}
	return current.ID != "" && !state.Past.HasEnded(current.ID) && (current.Expires.IsZero() || time.Now().Before(current.Expires))
}

// CheckReplaces returns an error if a request would take the place of one that asks for more, which would then be lost.
// One with a deadline says when the machine goes, and so replaces any.
func CheckReplaces(n *corev1.Node, wanted departure.Request) error {
	current := Current(n)
	state, _ := node.Load(n) // Submit names an unreadable record
	record := cmp.Or(state.Record, &departure.Record{})
	finished := record.Request == current.ID && !record.Progress.Finished.IsZero() && current.Action == departure.Drain
	switch {
	case !IsOpen(n), finished, InProgress(n, wanted), wanted.Within > 0:
		return nil
	case current.RollLimit > 0:
		return fmt.Errorf("it is in a roll; nodesteward roll %s --cancel takes it out", n.Name)
	case current.Within > 0 || current.Action != departure.Drain && current.Action != wanted.Action:
		return fmt.Errorf("it has another request to %s; nodesteward drain %s --cancel ends that", current.Action, n.Name)
	}
	return nil
}

// Withdraw removes the Node's request, and returns its ID. With only set, it removes no other.
// The ID is empty if there was none to remove.
func Withdraw(ctx context.Context, client *node.Client, only string) (id string, err error) {
	err = update(ctx, client, nil, func(n *corev1.Node) error {
		if current := Current(n).ID; only == "" || only == current {
			id = cmp.Or(current, id) // an earlier attempt may have removed it
			delete(n.Annotations, departure.RequestAnnotation)
		}
		return nil
	})
	return id, err
}

// update says that a write which timed out may have been applied.
func update(ctx context.Context, client *node.Client, known *corev1.Node, change func(*corev1.Node) error) error {
	err := client.UpdateFrom(ctx, known, change)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w; the change may have been made, which nodesteward status %s shows", err, client.Name())
	}
	return err
}

// Current returns the Node's request. It is empty if there is none that can be read.
func Current(n *corev1.Node) departure.Request {
	if current, _ := departure.Decode[departure.Request](n.Annotations, departure.RequestAnnotation); current != nil {
		return *current
	}
	return departure.Request{}
}

// ErrNoAnswer means that no agent acted on a request, or on its withdrawal, in time.
var ErrNoAnswer = errors.New("no agent answered")

// WaitForWithdrawal waits until the agent has dropped a request, or it is too late for that.
// It returns what is still in force, if anything.
func WaitForWithdrawal(ctx context.Context, client *node.Client, id string, timeout time.Duration) (*departure.Record, error) {
	timedOut := time.After(timeout)
	for {
		changed := client.Changed()
		if n := client.Node(); n != nil {
			state, err := node.Load(n)
			if err != nil || state.Record.Irreversible() ||
				!state.Record.Holds(departure.Requested, id) && (state.Record == nil || state.Record.Action > departure.Ignore) {
				return state.Record, err
			}
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-timedOut:
			return nil, ErrNoAnswer
		case <-changed:
		}
	}
}
