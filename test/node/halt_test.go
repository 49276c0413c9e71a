//go:build node

package node_test

import (
	"context"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodesteward/nodesteward/test/lab"
)

// The real kubelet reports its Node Ready while the daemon's pod still has its status from before the reboot.
func rollHaltsWhenADaemonDoesNotReturn(t *testing.T, r *rig) {
	// Nothing but the daemon may be missing when this time is up, so it has room for an emulated boot.
	const daemon, readyTimeout = "one-boot-cni", patience
	oldBoot := r.node(t).Status.NodeInfo.BootID
	r.runDaemonOfOneBoot(t, daemon, oldBoot)
	binary := filepath.Join(*built, "nodesteward")

	started := time.Now()
	roll, err := lab.StartProcess(r.command(t.Context(), binary, "roll", nodeName, "--reboot", "--yes",
		"--id=halt-"+lab.RandomSuffix(), "--ready-timeout="+readyTimeout.String()), filepath.Join(t.TempDir(), "log"))
	check(t, err)
	t.Cleanup(func() {
		r.run(t, binary, "roll", nodeName, "--cancel")
		r.run(t, binary, "resume", "--namespace="+namespace)
	})
	awaitFor(t, readyTimeout+patience, "the roll to end", func() error { return lab.Want(!roll.Running(), "so far:\n%s", roll.Logs()) })
	_, failure, _ := strings.Cut(roll.Logs(), nodeName+" failed")
	if roll.ExitCode() != 1 || !strings.Contains(failure, daemon) {
		t.Fatalf("want the node to fail for %s, got exit %d:\n%s", daemon, roll.ExitCode(), roll.Logs())
	}
	if r.node(t).Status.NodeInfo.BootID == oldBoot {
		t.Fatal("the host has not rebooted")
	}
	r.awaitAgent(t)
	t.Logf("the roll halted after %s, because the node came back without its daemon", since(started))
}

// runDaemonOfOneBoot runs a DaemonSet whose pod is ready on this boot. On any other, it runs and is never ready.
func (r *rig) runDaemonOfOneBoot(t *testing.T, name, bootID string) {
	t.Helper()
	probe := func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{
			ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(8080)}}, TimeoutSeconds: 10,
		}
	}
	text := "trap exit TERM; if grep -q " + bootID + " /proc/sys/kernel/random/boot_id; then " + httpd + "; fi; sleep 999999 & wait"
	sets := r.client.AppsV1().DaemonSets("default")
	_, err := sets.Create(t.Context(), lab.DaemonSet(name, busybox, script(text), probe, lab.Select(corev1.LabelHostname, nodeName)), metav1.CreateOptions{})
	check(t, err)
	t.Cleanup(func() {
		ctx := context.Background()
		check(t, sets.Delete(ctx, name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
		await(t, "the DaemonSet and its pod to go", func() error {
			_, err := sets.Get(ctx, name, metav1.GetOptions{})
			return lab.Want(apierrors.IsNotFound(err), "it is still there (%v)", err)
		})
	})
	await(t, "the daemon to be ready", func() error {
		set, err := sets.Get(t.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return lab.Want(set.Status.NumberReady == 1, "its DaemonSet has %+v", set.Status)
	})
}
