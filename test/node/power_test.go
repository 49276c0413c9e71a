//go:build node

package node_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
)

func powerOffDrains(t *testing.T, r *rig) {
	ctx := t.Context()
	// The pod needs longer to stop than logind would wait by default.
	r.runPod(t, "slow", script(`trap 'sleep 10; exit' TERM; sleep 999999 & wait`))
	if locks := r.sh(t, "systemd-inhibit --list --no-pager"); !strings.Contains(locks, "nodesteward") {
		t.Errorf("the agent holds no lock: %s", locks)
	}
	oldBoot := r.node(t).Status.NodeInfo.BootID
	states := r.watchNode(t)

	pressed := time.Now()
	check(t, r.machine.PressPowerButton(ctx))
	await(t, "the machine to power off", func() error {
		off, err := r.machine.IsOff(ctx)
		return lab.Want(off, "it runs (%v)", err)
	})
	off := since(pressed)
	// Only a running kubelet removes a pod, so this one stopped before the machine did.
	if err := r.podGone(ctx, "slow"); err != nil {
		t.Error(err)
	}
	if !slices.ContainsFunc(states(), func(node *corev1.Node) bool {
		record := recordOf(node)
		return node.Spec.Unschedulable && record != nil && record.Cause == departure.Shutdown && isDrained(record)
	}) {
		t.Errorf("the node was not drained for the shutdown: %v", r.node(t).Annotations)
	}

	poweredOn := time.Now()
	check(t, r.machine.PowerOn(ctx))
	r.awaitNode(t, "a new boot", func(node *corev1.Node) error {
		return lab.Want(node.Status.NodeInfo.BootID != oldBoot, "the boot ID is the old one")
	})
	r.awaitInService(t)
	r.runPod(t, "after-boot")
	t.Logf("drained and off %s after the button; running a new pod %s after power-on", off, since(poweredOn))
}
