//go:build node

package node_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
)

// requestDrain starts `nodesteward drain` with the binary in the folder. finish waits for the command to succeed.
// The drain is cancelled after the scenario.
func (r *rig) requestDrain(t *testing.T, folder string, flags ...string) (finish func()) {
	t.Helper()
	args := append([]string{"drain", nodeName, "--answer-timeout=1m"}, flags...)
	command, err := lab.StartProcess(r.command(t.Context(), filepath.Join(folder, "nodesteward"), args...), filepath.Join(t.TempDir(), "log"))
	check(t, err)
	t.Cleanup(func() { r.cancelDrain(t) })
	return func() {
		t.Helper()
		await(t, "the drain to finish", func() error { return lab.Want(!command.Running(), "so far:\n%s", command.Logs()) })
		if command.ExitCode() != 0 {
			t.Fatalf("the drain failed:\n%s", command.Logs())
		}
	}
}

func (r *rig) cancelDrain(t *testing.T) {
	t.Helper()
	r.run(t, filepath.Join(*built, "nodesteward"), "drain", nodeName, "--answer-timeout=1m", "--cancel")
}

// requestBlockedDrain is requestDrain, but returns once a budget holds the drain up.
func (r *rig) requestBlockedDrain(t *testing.T, folder string, within time.Duration) (blocked *departure.Record, finish func()) {
	t.Helper()
	finish = r.requestDrain(t, folder, "--within="+within.String())
	return r.awaitRecord(t, "the budget to hold up the drain", func(record *departure.Record) bool {
		return record.IsLeaving() && len(record.Progress.Blockers) > 0
	}), finish
}

func isDrained(record *departure.Record) bool { return record.Progress.Outcome == departure.Drained }

func rollingUpdateNeitherStartsNorLosesADrain(t *testing.T, r *rig) {
	r.runGuardedPod(t, "guarded")
	states := r.watchNode(t)
	r.install(t)
	if slices.ContainsFunc(states(), isMarked) || r.isSignalled(t, "guarded") {
		t.Fatal("an update of the agent started a departure")
	}

	before, finish := r.requestBlockedDrain(t, *built, time.Hour)
	states = r.watchNode(t)
	r.install(t)
	check(t, r.client.PolicyV1().PodDisruptionBudgets("default").Delete(t.Context(), "guarded", metav1.DeleteOptions{}))
	finish()
	after := r.awaitRecord(t, "the new agent's record", isDrained)
	check(t, r.podGone(t.Context(), "guarded"))
	if !after.Started.Equal(before.Started) {
		t.Errorf("the drain that started at %s is now one that started at %s", before.Started, after.Started)
	}
	if slices.ContainsFunc(states(), func(node *corev1.Node) bool { return !node.Spec.Unschedulable }) {
		t.Error("the node was uncordoned in mid-drain")
	}
	t.Log("one update left the node alone; after another, the new agent finished the old one's drain")
}

func deadlineSurvivesAClockJump(t *testing.T, r *rig) {
	const within = 2 * time.Minute
	r.runGuardedPod(t, "guarded", lab.Grace(20*time.Second))
	asked := time.Now()
	_, finish := r.requestBlockedDrain(t, *built, within)

	r.sh(t, "date --set '+1 hour'")
	t.Cleanup(func() { r.sh(t, fmt.Sprintf("date --set @%d", time.Now().Unix()+1)) })
	jumped := since(asked)

	// The budget holds until the pod's grace and the margin of 20 s are all that is left.
	awaitFor(t, within, "the budget to be overridden", func() error {
		return lab.Want(r.isSignalled(t, "guarded"), "the pod is untouched")
	})
	signalled := since(asked)
	if signalled < within/2 || signalled > within-10*time.Second {
		t.Errorf("the pod was signalled %s into a drain of %s, whose clock jumped after %s", signalled, within, jumped)
	}
	finish()
	t.Logf("the clock jumped an hour %s into a drain of %s; the budget held until %s", jumped, within, signalled)
}
