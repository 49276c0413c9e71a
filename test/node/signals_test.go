//go:build node

package node_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/test/lab"
)

const (
	// signalsDir has a file for each pod, with a line for each SIGTERM. Unlike a pod's log, it outlasts the pod.
	signalsDir = "/run/signals"
	signalFile = signalsDir + "/$HOSTNAME"
)

// countingScript is script for a pod that counts each SIGTERM, and then runs onSignal.
func countingScript(onSignal, text string) lab.PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		script("trap 'echo >>" + signalFile + "; " + onSignal + "' TERM; : >" + signalFile + "; " + text)(pod)
		pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "signals", MountPath: signalsDir}}
		pod.Spec.Volumes = []corev1.Volume{{Name: "signals", VolumeSource: corev1.VolumeSource{
			HostPath: &corev1.HostPathVolumeSource{Path: signalsDir, Type: new(corev1.HostPathDirectoryOrCreate)},
		}}}
	}
}

// signals is how many times the process of a pod with a countingScript has had SIGTERM.
func (r *rig) signals(t *testing.T, pod *corev1.Pod) int {
	t.Helper()
	count, err := strconv.Atoi(r.sh(t, "wc -l <"+signalsDir+"/"+pod.Name))
	check(t, err)
	return count
}

// evictions counts those of the pod that the API server granted to an agent. A kubelet sends no second SIGTERM,
// so only the audit log shows that an agent asked twice. That log cannot tell a deletion from its dry run.
func (r *rig) evictions(t *testing.T, pod *corev1.Pod) (count int) {
	t.Helper()
	log, err := os.ReadFile(filepath.Join(r.machine.Dir, "audit.log"))
	check(t, err)
	for line := range bytes.Lines(log) {
		if !bytes.HasSuffix(line, []byte("\n")) {
			break // it is still being written
		}
		var event struct {
			RequestURI     string
			ResponseStatus struct{ Code int }
		}
		check(t, json.Unmarshal(line, &event))
		uri := event.RequestURI
		if strings.Contains(uri, "/pods/"+pod.Name+"/eviction") && !strings.Contains(uri, "dryRun") && event.ResponseStatus.Code < 300 {
			count++
		}
	}
	return count
}

func (r *rig) expectUntouched(t *testing.T, pods ...*corev1.Pod) {
	t.Helper()
	for _, pod := range pods {
		if deleted, signals := r.isSignalled(t, pod.Name), r.signals(t, pod); deleted || signals > 0 {
			t.Fatalf("pod %s was stopped early: deleted is %t, and it has had SIGTERM %d times", pod.Name, deleted, signals)
		}
	}
}

func (r *rig) expectStoppedOnce(t *testing.T, pods ...*corev1.Pod) {
	t.Helper()
	for _, pod := range pods {
		check(t, r.podGone(t.Context(), pod.Name))
		if evictions, signals := r.evictions(t, pod), r.signals(t, pod); evictions != 1 || signals != 1 {
			t.Errorf("pod %s was evicted %d times, and had SIGTERM %d times", pod.Name, evictions, signals)
		}
	}
}
