//go:build node

package node_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
)

// logind is the arguments by which busctl finds it.
const logind = "org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager"

func (r *rig) awaitShutdownLimit(t *testing.T, want time.Duration) {
	t.Helper()
	await(t, "logind's limit to be "+want.String(), func() error {
		got, err := r.machine.Run(t.Context(), "busctl get-property "+logind+" InhibitDelayMaxUSec")
		return lab.Want(got == fmt.Sprint("t ", want.Microseconds()), "it is %q (%v)", got, err)
	})
}

// A kubelet that cannot raise logind's limit takes no lock, and so turns its graceful shutdown off.
func dropInYieldsToTheKubelet(t *testing.T, r *rig) {
	r.awaitShutdownLimit(t, 120*time.Second)

	const config = "/etc/kubernetes/kubelet.yaml"
	t.Cleanup(func() {
		r.sh(t, "sed -i /^shutdownGracePeriod/d "+config+" && systemctl restart kubelet && "+
			"rm -f /etc/systemd/logind.conf.d/99-kubelet.conf && systemctl kill --signal=HUP systemd-logind")
	})
	r.sh(t, "echo 'shutdownGracePeriod: 150s' >>"+config+" && systemctl restart kubelet")
	r.awaitShutdownLimit(t, 150*time.Second)
	await(t, "the kubelet and the agent to hold a lock each", func() error {
		locks, err := r.machine.Run(t.Context(), "busctl call "+logind+" ListInhibitors")
		return lab.Want(strings.Contains(locks, `"shutdown" "kubelet"`) && strings.Contains(locks, "nodesteward"), "the locks are %s (%v)", locks, err)
	})
	t.Log("the drop-in gave 120 s; a kubelet that wanted 150 s raised the limit and took its lock")
}

// This is why the agent takes the grace of a pod's first deletion as final.
func secondDeleteHurriesNoPod(t *testing.T, r *rig) {
	const grace = 90 * time.Second
	ctx, pods := t.Context(), r.client.CoreV1().Pods("default")
	pod := r.runPod(t, "stubborn", lab.Grace(grace), script(`trap 'echo signalled' TERM; echo trapped; while true; do sleep 999999 & wait; done`))
	awaitOutput := func(word string) {
		await(t, "the pod to print "+word, func() error {
			_, err := r.machine.Run(ctx, fmt.Sprintf("grep %s /var/log/pods/default_stubborn_%s/*/*.log", word, pod.UID))
			return err
		})
	}
	awaitOutput("trapped")

	first := time.Now()
	check(t, pods.Delete(ctx, pod.Name, metav1.DeleteOptions{}))
	awaitOutput("signalled")
	check(t, pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(1))}))
	second := since(first)
	if second > grace/2 {
		t.Fatalf("the second delete came after %s, too late to tell its grace from the first's", second)
	}
	pod, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
	check(t, err)
	if seconds := *pod.DeletionGracePeriodSeconds; seconds != 1 {
		t.Fatalf("the API server kept a grace of %d s", seconds)
	}

	await(t, "the pod to go", func() error { return r.podGone(ctx, pod.Name) })
	gone := since(first)
	if gone < grace {
		t.Errorf("the pod was gone %s into a grace of %s, so the second delete hurried it", gone, grace)
	}
	t.Logf("deleted with a grace of %s, and %s later with 1s: gone after %s", grace, second, gone)
}
