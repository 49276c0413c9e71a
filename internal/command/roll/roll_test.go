package roll

import (
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/request"
)

var (
	reboot     = departure.Request{ID: "roll", Action: departure.Reboot, BootID: "old", Options: departure.Options{RollLimit: 1}}
	everything = Selection{Selector: labels.Everything()}
)

// readyNode has an agent that can reboot it. The request and the progress may be nil.
func readyNode(t *testing.T, name, bootID string, asked *departure.Request, progress *departure.Progress) corev1.Node {
	t.Helper()
	n := corev1.Node{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Node"}, ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}}
	n.Status.NodeInfo.BootID, n.Status.Conditions = bootID, []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	var record *departure.Record
	if progress != nil {
		record = &departure.Record{Plan: departure.Plan{Action: asked.Action}, Notices: []departure.Notice{{Source: departure.Requested, ID: asked.ID}}, Progress: *progress}
	}
	if err := errors.Join(
		departure.Store(&n.Annotations, departure.ReportAnnotation, &departure.Report{Namespace: cli.DefaultNamespace, Requests: []departure.Check{{Name: "reboot", OK: true}}}),
		departure.Store(&n.Annotations, departure.RequestAnnotation, asked),
		departure.Store(&n.Annotations, departure.RecordAnnotation, record),
	); err != nil {
		t.Fatal(err)
	}
	return n
}

func TestEachNodeIsAskedWithTheLimitAndItsOwnBoot(t *testing.T) {
	var server apiServer
	for _, name := range []string{"a", "b", "c", "d"} {
		server.nodes = append(server.nodes, readyNode(t, name, "boot-"+name, nil, nil))
	}
	var half fleet.Limit
	err := half.Set("50%")
	r, planErr := Plan(t.Context(), server.start(t), Choices{Selection: everything, Request: departure.Request{Action: departure.Reboot}, Limit: half})
	if err := errors.Join(err, planErr); err != nil {
		t.Fatal(err)
	}
	if err := r.Start(t.Context(), time.Minute); err != nil {
		t.Fatal(err)
	}
	for _, n := range server.nodes {
		if patch := server.patchOf(n.Name); !strings.Contains(patch, `\"rollLimit\":2,`) || !strings.Contains(patch, "boot-"+n.Name) {
			t.Errorf("%s got %s", n.Name, patch)
		}
	}
}

func TestARollThatLosesANodeToAnotherIsWithdrawn(t *testing.T) {
	shown := []corev1.Node{readyNode(t, "a", "boot", nil, nil), readyNode(t, "b", "boot", nil, nil)}
	ours := departure.Request{ID: "ours", Action: departure.Reboot}
	// By the time of the writes, this roll has won one node and another roll the other.
	server := apiServer{
		earlier: [][]corev1.Node{shown},
		nodes:   []corev1.Node{readyNode(t, "a", "boot", &ours, nil), readyNode(t, "b", "boot", &reboot, nil)},
	}
	r, err := Plan(t.Context(), server.start(t), Choices{Selection: everything, Request: ours})
	if err != nil {
		t.Fatal(err)
	}
	err = r.Start(t.Context(), time.Minute)
	if !errors.As(err, new(request.Changed)) || !strings.Contains(server.patchOf("a"), `"remove"`) || server.patchOf("b") != "" {
		t.Errorf("got %v, and the patches %v", err, server.patches)
	}
}

func TestANodeIsRebootedOnlyOnANewBoot(t *testing.T) {
	for bootID, want := range map[string]State{"old": Waiting, "new": Done} {
		if got := stateOf(new(readyNode(t, "a", bootID, &reboot, nil)), reboot); got.State != want {
			t.Errorf("on the %s boot: %s", bootID, got)
		}
	}
}

func TestCancelWithdrawsOnlyWhatARollCanTakeBack(t *testing.T) {
	server := apiServer{nodes: []corev1.Node{
		readyNode(t, "waiting", "old", &reboot, &departure.Progress{}),
		readyNode(t, "leaving", "old", &reboot, &departure.Progress{Leaving: time.Now()}),
		readyNode(t, "rebooting", "old", &reboot, &departure.Progress{Leaving: time.Now(), Rebooting: "old"}),
		readyNode(t, "drained", "old", &departure.Request{ID: "drain", Action: departure.Drain}, &departure.Progress{Leaving: time.Now()}),
	}}
	result, err := Cancel(t.Context(), server.start(t), everything, time.Millisecond)
	if !errors.Is(err, request.ErrNoAnswer) || strings.Join(result.TooLate, " ") != "rebooting" {
		t.Errorf("with no agent running, got %+v and %v", result, err)
	}
	for name, want := range map[string]bool{"waiting": true, "leaving": true, "rebooting": false, "drained": false} {
		if patch := server.patchOf(name); strings.Contains(patch, `"remove"`) != want {
			t.Errorf("%s got the patch %q", name, patch)
		}
	}
}

// A laptop wakes with a copy of the Node from long ago, a dead watch, and at first no network.
func TestOnlyAFreshCopyOfANodeFailsIt(t *testing.T) {
	longAgo := time.Now().Add(-time.Hour)
	evicting := readyNode(t, "a", "old", &reboot, &departure.Progress{Leaving: longAgo, GiveUpAt: longAgo})
	for want, now := range map[State]corev1.Node{Done: readyNode(t, "a", "new", &reboot, nil), Failed: evicting} {
		t.Run(string(want), func(t *testing.T) {
			t.Parallel()
			server := apiServer{earlier: [][]corev1.Node{{evicting}, nil}, nodes: []corev1.Node{now}}
			r := &Roll{Request: reboot, Nodes: []*corev1.Node{&evicting}, api: server.start(t), namespace: cli.DefaultNamespace}
			progress, err := r.Follow(t.Context(), time.Hour, func(Progress) {})
			if withdrawn := server.patchOf("a") != ""; err != nil || progress.Nodes[0].State != want || withdrawn != (want == Failed) {
				t.Errorf("got %v and %v; withdrawn: %t", progress.Nodes, err, withdrawn)
			}
		})
	}
}

func TestTheCommandForTheRestKeepsTheFlags(t *testing.T) {
	usual := departure.Options{RollLimit: 1, WaitForJobs: departure.Duration(DefaultWaitForJobs), ReadyTimeout: departure.Duration(DefaultReadyTimeout)}
	chosen, forged := usual, usual
	chosen.RollLimit, chosen.GroupLabel, chosen.AllowDowntime, chosen.WaitForJobs = 2, "pool", true, 0
	forged.GroupLabel = "x; reboot"
	for options, want := range map[departure.Options]string{
		usual: "", forged: "", chosen: " --max-concurrent=2 --group-label=pool --allow-downtime --wait-for-jobs=0s",
	} {
		var out strings.Builder
		r := Roll{Request: departure.Request{Action: departure.Replace, Options: options}}
		if err := r.progressOf([]Node{{Name: "a", State: Failed}}).Print(&out); err != nil || !strings.HasSuffix(out.String(), "roll --replace a"+want+"\n") {
			t.Errorf("got %s, %v", &out, err)
		}
	}
}
