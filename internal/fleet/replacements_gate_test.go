package fleet

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/startup"
)

func TestAGatedNodeFreesNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI(10)
		time.Sleep(time.Minute)
		s := a.agent(t, "a", "1")
		must(t, errors.Join(s.Acquire(t.Context()), s.HandOver(t.Context()), s.Release(t.Context())))
		holding, _ := a.startWaiters(t, 2, "1")
		time.Sleep(time.Second)
		taint := func(taints ...corev1.Taint) { a.with(func() { a.nodes[len(a.nodes)-1].Spec.Taints = taints }) }
		makeReady := a.addNode(false)
		taint(startup.Taint)
		makeReady()
		expectAfter(t, time.Hour, holding, 0, "while the new node takes no pods")
		taint()
		expectAfter(t, time.Minute, holding, 1, "once it does")
	})
}
