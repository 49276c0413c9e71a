// Package request asks a node's agent for a drain, through an annotation on the Node, and follows it to its end.
package request

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/node"
)

// NewID returns an ID for a request.
func NewID() string { return strings.ToLower(rand.Text()[:12]) }

// Submit puts a request on the Node, and returns its ID. If an identical request is in progress, it returns
// that request's ID, so that a script can run again without restarting the drain. Only a roll chooses the ID.
func Submit(ctx context.Context, client *node.Client, wanted departure.Request) (id string, err error) {
	newID := cmp.Or(wanted.ID, NewID())
	err = update(ctx, client, func(n *corev1.Node) error {
		state, err := node.Load(n)
		if err != nil {
			return fmt.Errorf("%w; is an agent of a newer release running there?", err)
		}
		if current := Current(n); state.Record.Holds(departure.Requested, current.ID) {
			if wanted.ID, wanted.BootID = current.ID, current.BootID; wanted == current {
				id = current.ID
				return nil
			}
		}
		if id, wanted.ID, wanted.BootID = newID, newID, ""; wanted.Action == departure.Reboot {
			wanted.BootID = n.Status.NodeInfo.BootID
		}
		text, err := departure.Encode(&wanted)
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, departure.RequestAnnotation, text)
		return err
	})
	return id, err
}

// Withdraw removes the Node's request, and returns its ID. With only set, it removes no other.
// The ID is empty if there was none to remove.
func Withdraw(ctx context.Context, client *node.Client, only string) (id string, err error) {
	err = update(ctx, client, func(n *corev1.Node) error {
		if current := Current(n).ID; only == "" || only == current {
			id = cmp.Or(current, id) // an earlier attempt may have removed it
			delete(n.Annotations, departure.RequestAnnotation)
		}
		return nil
	})
	return id, err
}

// update says that a write which timed out may have been applied.
func update(ctx context.Context, client *node.Client, change func(*corev1.Node) error) error {
	err := client.Update(ctx, change)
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

// WaitForWithdrawal waits until the agent has dropped a request, or it is too late for that. It returns what is still in force, if anything.
func WaitForWithdrawal(ctx context.Context, client *node.Client, id string, timeout time.Duration) (*departure.Record, error) {
	timedOut := time.After(timeout)
	for {
		changed := client.Changed()
		if n := client.Node(); n != nil {
			state, err := node.Load(n)
			if err != nil || state.Record.Irreversible() || !state.Record.Holds(departure.Requested, id) && (state.Record == nil || state.Record.Action > departure.Ignore) {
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
