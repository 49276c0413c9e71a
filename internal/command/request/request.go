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
	"github.com/nodesteward/nodesteward/internal/kube/node"
)

// Submit puts a request on the Node, and returns its ID. If an identical request is in progress, it returns
// that request's ID, so that a script can run again without restarting the drain.
func Submit(ctx context.Context, client *node.Client, wanted departure.Request) (id string, err error) {
	newID := strings.ToLower(rand.Text()[:12])
	err = update(ctx, client, func(n *corev1.Node) error {
		state, err := node.Load(n)
		if err != nil {
			return fmt.Errorf("%w; is an agent of a newer release running there?", err)
		}
		current, _ := departure.Decode[departure.Request](n.Annotations, departure.RequestAnnotation) // an unreadable one is replaced
		if current != nil && state.Record.Holds(departure.Requested, current.ID) {
			if wanted.ID = current.ID; wanted == *current {
				id = current.ID
				return nil
			}
		}
		id, wanted.ID = newID, newID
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
		if current := currentID(n); only == "" || only == current {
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

func currentID(n *corev1.Node) string {
	if current, _ := departure.Decode[departure.Request](n.Annotations, departure.RequestAnnotation); current != nil {
		return current.ID
	}
	return ""
}

// ErrNoAnswer means that no agent acted on a request, or on its withdrawal, in time.
var ErrNoAnswer = errors.New("no agent answered")

// WaitForWithdrawal waits until the agent has dropped a request, and returns what is still in force, if anything.
func WaitForWithdrawal(ctx context.Context, client *node.Client, id string, timeout time.Duration) (*departure.Record, error) {
	timedOut := time.After(timeout)
	for {
		changed := client.Changed()
		if n := client.Node(); n != nil {
			state, err := node.Load(n)
			if err != nil || !state.Record.Holds(departure.Requested, id) && (state.Record == nil || state.Record.Action > departure.Ignore) {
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
