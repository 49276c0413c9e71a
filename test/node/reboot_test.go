//go:build node

package node_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
)

// sentinel is on the disk, so it survives the reboot.
const sentinel = "/var/lib/updates/reboot-required"

func sentinelRebootsOnce(t *testing.T, r *rig) {
	ctx := t.Context()
	r.runPod(t, "before-boot")
	oldBoot := r.node(t).Status.NodeInfo.BootID
	states := r.watchNode(t)

	// As a package manager does, it writes the file while it still holds its lock.
	r.sh(t, "systemd-run --unit=upgrade systemd-inhibit --what=shutdown --mode=block --who=apt --why=Upgrading "+
		"sh -c 'touch "+sentinel+" && sync && sleep 999999'")
	r.awaitNode(t, "the drain to wait for the inhibitor", func(node *corev1.Node) error {
		record := recordOf(node)
		return lab.Want(record != nil && strings.Contains(fmt.Sprint(record.Progress.Blockers), "apt (PID"), "the record is %+v", record)
	})
	lab.Consistently(t, 20*time.Second, "the node to stay", func() error {
		record := recordOf(r.node(t))
		return lab.Want(!record.IsLeaving() && r.slots(t) == 0, "the record is %+v", record)
	})
	released := time.Now()
	r.sh(t, "systemctl stop upgrade")
	r.awaitNode(t, "the reboot to be asked for", func(node *corev1.Node) error {
		return lab.Want(recordOf(node).Irreversible(), "the record is %+v", recordOf(node))
	})
	if err := r.podGone(ctx, "before-boot"); err != nil || r.slots(t) != 1 {
		t.Errorf("the host reboots with %d slots taken: %v", r.slots(t), err)
	}
	r.awaitNode(t, "a new boot", func(node *corev1.Node) error {
		return lab.Want(node.Status.NodeInfo.BootID != oldBoot, "the boot ID is the old one")
	})
	r.awaitInService(t)
	back, newBoot := since(released), r.node(t).Status.NodeInfo.BootID
	if slices.ContainsFunc(states(), func(node *corev1.Node) bool {
		return recordOf(node) != nil && recordOf(node).Cause == departure.Shutdown
	}) {
		t.Error("the agent took its own reboot for someone else's shutdown")
	}

	r.runPod(t, "after-boot")
	r.sh(t, "rm "+sentinel)
	if node := r.node(t); node.Status.NodeInfo.BootID != newBoot || recordOf(node) != nil || r.slots(t) > 0 {
		t.Errorf("the file that survived led to %+v, and %d slots are taken", recordOf(node), r.slots(t))
	}
	t.Logf("rebooted and back in service %s after the inhibitor had gone", back)
}
