package unhealthy

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/kube"
)

var now = time.Date(2027, 1, 4, 9, 0, 0, 0, time.UTC)

// listed answers with all its Nodes, whatever the selector.
type listed struct {
	kube.Nodes
	items []corev1.Node
	err   error
}

func (l listed) List(context.Context, metav1.ListOptions) (*corev1.NodeList, error) {
	return &corev1.NodeList{Items: l.items}, l.err
}

// group returns Nodes of which the first have had a deadlock for that long.
func group(name string, size, sick int, since time.Duration) (nodes []corev1.Node) {
	for i := range size {
		n := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(name, i), Labels: map[string]string{"pool": name}}}
		if i < sick {
			n.Status.Conditions = []corev1.NodeCondition{{Type: "KernelDeadlock", Status: "True", LastTransitionTime: metav1.NewTime(now.Add(-since))}}
		}
		nodes = append(nodes, n)
	}
	return nodes
}

func TestWhenAConditionIsANotice(t *testing.T) {
	for name, c := range map[string]struct {
		nodes       []corev1.Node
		begun, want bool
	}{
		"a healthy node":                      {nodes: group("a", 3, 0, 0)},
		"a condition that has not lasted":     {nodes: group("a", 3, 1, 9*time.Minute)},
		"the only node":                       {nodes: group("a", 1, 1, time.Hour), want: true},
		"one of two":                          {nodes: group("a", 2, 1, time.Hour), want: true},
		"a fifth":                             {nodes: group("a", 10, 2, time.Hour), want: true},
		"over a fifth":                        {nodes: group("a", 9, 2, time.Hour)},
		"over a fifth, but its drain begun":   {nodes: group("a", 9, 2, time.Hour), begun: true, want: true},
		"others that have only just begun":    {nodes: append(group("a", 5, 1, time.Hour), group("a", 2, 2, time.Second)...)},
		"a sick group beside its own":         {nodes: append(group("a", 3, 1, time.Hour), group("b", 9, 9, time.Hour)...), want: true},
		"a healthy group beside its sick one": {nodes: append(group("a", 3, 2, time.Hour), group("b", 30, 0, 0)...)},
	} {
		source := Source{Conditions: Defaults(), Nodes: listed{items: c.nodes}, GroupLabel: "pool"}
		reading, _, err := source.Read(t.Context(), &c.nodes[0], c.begun, now)
		if got := len(reading.Notices) > 0; got != c.want || err != nil {
			t.Errorf("%s: got %+v (%v)", name, reading, err)
		}
	}
}

func TestAGroupThatCannotBeCountedGivesNoNotice(t *testing.T) {
	source := Source{Conditions: Defaults(), Nodes: listed{err: errors.New("denied")}}
	reading, again, err := source.Read(t.Context(), &group("a", 1, 1, time.Hour)[0], false, now)
	if len(reading.Notices) > 0 || err == nil || !again.After(now) {
		t.Errorf("got %+v, to be read again at %s (%v)", reading, again, err)
	}
}
