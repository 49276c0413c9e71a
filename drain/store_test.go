package drain

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
)

type deletedNode struct{ ownNode }

func (deletedNode) Node() *corev1.Node       { return nil }
func (deletedNode) Changed() <-chan struct{} { return nil }

func TestNothingIsStoredOnANodeThatIsGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		s := &store{node: deletedNode{}, now: time.Now, log: slog.New(slog.DiscardHandler)}
		s.edit(func(state *departure.State) bool { state.Record = &departure.Record{NodeUID: "a"}; return false })
		go s.persist(ctx)
		if err := s.flush(ctx); !errors.Is(err, errNoNode) || ctx.Err() != nil {
			t.Errorf("got %v, with the context at %v", err, ctx.Err())
		}
	})
}
