//go:build node

package node_test

import (
	"path/filepath"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
)

func kubectlDrainWaitsForTheReplacement(t *testing.T, r *rig) {
	kubectl := program(t, "kubectl")
	t.Cleanup(func() { r.run(t, kubectl, "uncordon", nodeName) })
	drain := func(t *testing.T, flags ...string) (finish func()) {
		cmd := r.command(t.Context(), kubectl, append([]string{"drain", nodeName, "--ignore-daemonsets"}, flags...)...)
		process, err := lab.StartProcess(cmd, filepath.Join(t.TempDir(), "log"))
		check(t, err)
		return func() {
			await(t, "kubectl to end", func() error { return lab.Want(!process.Running(), "it says:\n%s", lab.Tail(process.Logs(), 5)) })
			check(t, lab.Want(process.ExitCode() == 0, "kubectl failed:\n%s", process.Logs()))
		}
	}

	for _, budget := range []string{"no budget", "a closed budget"} {
		t.Run(budget, func(t *testing.T) {
			old := r.runWebDeployment(t)
			if budget != "no budget" {
				r.guard(t, "web")
			}
			r.addPeer(t)
			await(t, "the webhook", func() error {
				return (&lab.Cluster{Client: r.client}).ProbeWebhook(t.Context(), metav1.NamespaceDefault)
			})

			// The peer can run no real webhook, so that stays.
			asked, finish := time.Now(), drain(t, "--pod-selector=app=web")
			replacement := r.awaitSurge(t, old)
			surged := since(asked)
			r.hold(t, old)
			r.startReplacement(t, replacement)
			finish()
			r.expectStoppedOnce(t, old)
			r.awaitOnlyPod(t, replacement, old)
			r.run(t, kubectl, "uncordon", nodeName)
			t.Logf("surged %s after kubectl began, and was not signalled until its replacement was ready", surged)
		})
	}

	asked := time.Now()
	drain(t)()
	t.Logf("kubectl drained the only worker, and with it the webhook, in %s", since(asked))
}
