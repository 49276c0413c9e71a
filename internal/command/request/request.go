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

// Submit puts a request on the Node, and returns its ID. If the same is being asked already, that
// request's ID is returned, so that a script can run again without starting over.
func Submit(ctx context.Context, client *node.Client, wanted departure.Request) (id string, err error) {
	fresh := strings.ToLower(rand.Text()[:12])
	err = update(ctx, client, func(n *corev1.Node) error {
		state, err := node.Load(n)
		if err != nil {
			return fmt.Errorf("%w; is an agent of a newer release running there?", err)
		}
		standing, _ := departure.Decode[departure.Request](n.Annotations, departure.RequestAnnotation) // an unreadable one is replaced
		if standing != nil && state.Record.Holds(departure.Requested, standing.ID) {
			if wanted.ID = standing.ID; wanted == *standing {
				id = standing.ID
				return nil
			}
		}
		id, wanted.ID = fresh, fresh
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
		if standing := standingID(n); only == "" || only == standing {
			id = cmp.Or(standing, id) // an earlier try may have landed
			delete(n.Annotations, departure.RequestAnnotation)
		}
		return nil
	})
	return id, err
}

// update tries again after a timeout, which leaves it open whether the write landed.
func update(ctx context.Context, client *node.Client, change func(*corev1.Node) error) (err error) {
	for range 4 {
		if err = client.Update(ctx, change); !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
	return fmt.Errorf("%w; the change may have been made, which nodesteward status %s shows", err, client.Name())
}

func standingID(n *corev1.Node) string {
	if standing, _ := departure.Decode[departure.Request](n.Annotations, departure.RequestAnnotation); standing != nil {
		return standing.ID
	}
	return ""
}

// ErrNoAnswer means that no agent took a request, or its withdrawal, up in time.
var ErrNoAnswer = errors.New("no agent answered")

// AwaitWithdrawal waits until the agent has let go of a request, and returns what is still in force, if anything.
func AwaitWithdrawal(ctx context.Context, client *node.Client, id string, patience time.Duration) (*departure.Record, error) {
	unanswered := time.After(patience)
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
		case <-unanswered:
			return nil, ErrNoAnswer
		case <-changed:
		}
	}
}
