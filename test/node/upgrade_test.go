//go:build node

package node_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/test/lab"
)

// At the upgrade one pod is stopping, a Deployment's only pod waits for its replacement, and a critical pod waits for both.
func upgradeFinishesTheLastReleasesDrain(t *testing.T, r *rig) {
	ctx := t.Context()
	release := r.installLastRelease(t)
	r.awaitRelease(t, lastReleaseTag)

	// The audit log goes by name, and may hold an earlier run.
	suffix := "-" + lab.RandomSuffix()
	exitFile := signalsDir + "/exit" + suffix
	r.createPod(t, "stopping"+suffix, lab.Grace(20*time.Minute), countingScript("", "until [ -e "+exitFile+" ]; do sleep 3 & wait; done"))
	r.createPod(t, "critical"+suffix, lab.Critical(), countingScript("exit", "sleep 999999 & wait"))
	web := r.runWebDeployment(t)
	stopping, critical := r.awaitPod(t, "stopping"+suffix), r.awaitPod(t, "critical"+suffix)
	t.Cleanup(func() { r.sh(t, "touch "+exitFile) })
	r.guard(t, "web")
	// The upgrade waits for the new webhook, which the cordoned node cannot take. A hybrid node gets no agent.
	r.addPeer(t, lab.NodeLabel(corev1.LabelOSStable, "linux"), lab.NodeLabel(node.ComputeTypeLabel, "hybrid"))

	check(t, r.client.CoreV1().Events("default").DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	finish := r.requestDrain(t, release, "--within=1h")
	replacement := r.awaitSurge(t, web)
	before := r.awaitRecord(t, "the old agent's drain", (*departure.Record).IsLeaving)
	await(t, "the old agent to stop a pod", func() error { return lab.Want(r.signals(t, stopping) > 0, "it has had no SIGTERM") })
	r.awaitEvent(t, "DrainStarted")
	states := r.watchNode(t)

	upgraded := time.Now()
	r.upgradeByTheManual(t)
	r.awaitRelease(t, builtVersion(t))
	r.awaitAgent(t)
	replaced := since(upgraded)

	if now := r.awaitSurge(t, web); now.UID != replacement.UID {
		t.Fatalf("the new agent did not go on with the old one's surge: %s has become %s", replacement.Name, now.Name)
	}
	r.hold(t, web, critical)
	r.startReplacement(t, replacement)
	await(t, "the surged pod to go", func() error { return r.podGone(ctx, web.Name) })
	r.hold(t, critical)
	r.sh(t, "touch "+exitFile)
	finish()
	after := r.awaitRecord(t, "the new agent's record", isDrained)
	drained := since(upgraded)

	r.expectStoppedOnce(t, stopping, web, critical)
	if p := after.Progress; p.Evicted != 3 || p.Overridden != 0 {
		t.Errorf("the two agents count %d pods evicted and %d deleted", p.Evicted, p.Overridden)
	}
	for _, state := range states() {
		record := recordOf(state)
		if !state.Spec.Unschedulable || !record.IsLeaving() || record.Request != before.Request || !record.Started.Equal(before.Started) ||
			!record.Progress.Leaving.Equal(before.Progress.Leaving) || !record.Deadline.Equal(before.Deadline) {
			t.Fatalf("the drain %+v became %+v, and cordoned is %t", before, record, state.Spec.Unschedulable)
		}
	}
	r.awaitEvent(t, "DrainFinished")
	if started := r.countEvents(t, "DrainStarted"); started != 1 {
		t.Errorf("%d drains were announced", started)
	}
	r.awaitOnlyPod(t, replacement, web)
	r.awaitNothingLeft(t)
	t.Logf("after helm upgrade from %s: today's agent ready %s, the same drain finished %s", lastRelease, replaced, drained)
}

// awaitRelease waits until an agent of that version has reported on the Node.
func (r *rig) awaitRelease(t *testing.T, version string) {
	t.Helper()
	r.awaitNode(t, "the agent of "+version, func(n *corev1.Node) error {
		report, err := departure.Decode[departure.Report](n.Annotations, departure.ReportAnnotation)
		return lab.Want(report != nil && report.Release == version, "the report is %+v (%v)", report, err)
	})
}

func (r *rig) awaitEvent(t *testing.T, reason string) {
	t.Helper()
	await(t, "the Event "+reason, func() error { return lab.Want(r.countEvents(t, reason) > 0, "there is none") })
}

// countEvents counts the Node's Events with the reason, and their repeats.
func (r *rig) countEvents(t *testing.T, reason string) (count int32) {
	t.Helper()
	selected := metav1.ListOptions{FieldSelector: "involvedObject.name=" + nodeName + ",reason=" + reason}
	list, err := r.client.CoreV1().Events("default").List(t.Context(), selected)
	check(t, err)
	for _, event := range list.Items {
		count += max(1, event.Count)
	}
	return count
}
