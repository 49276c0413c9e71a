package lifespan

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Nodes in the field carry this form. Do not change it without a new Version.
const frozenV1 = `{"version":1,"mode":"prefer","born":"2031-03-01T00:00:00Z","ends":"2031-03-15T00:00:00Z",` +
	`"policy":{"taintKey":"example.com/left","requestLabel":"example.com/wanted","maxDays":14,"maxRequestDays":7},` +
	`"heldBackBy":["logs/shipper"],"own":{"taint":"example.com/left","annotations":["karpenter.sh/do-not-disrupt"],"scaleIn":true}}`

var born = time.Date(2031, 3, 1, 0, 0, 0, 0, time.UTC)

func testState() State {
	return State{Version: Version, Mode: Prefer, Born: born, Ends: born.Add(14 * day), Policy: DefaultPolicy()}
}

func nodeWith(state string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{StateAnnotation: state}}}
}

func TestFrozenState(t *testing.T) {
	want := testState()
	want.Policy.TaintKey, want.Policy.RequestLabel = "example.com/left", "example.com/wanted"
	want.HeldBackBy = []string{"logs/shipper"}
	want.Own = Marks{Taint: "example.com/left", Annotations: []string{"karpenter.sh/do-not-disrupt"}, ScaleIn: true}
	got, err := Read(nodeWith(frozenV1))
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("Read: %v\n%s", err, diff)
	}
	if text, err := json.Marshal(want); err != nil || string(text) != frozenV1 {
		t.Errorf("written as %s, %v", text, err)
	}
}

func TestReadTellsAbsentFromUnreadable(t *testing.T) {
	if _, err := Read(&corev1.Node{}); !errors.Is(err, ErrUnpublished) {
		t.Errorf("a bare Node gives %v", err)
	}
	for _, text := range []string{
		"", "{", "null", `{"version":1}`,
		strings.Replace(frozenV1, `"version":1`, `"version":2`, 1),
		strings.Replace(frozenV1, `"maxDays":14`, `"maxDays":0`, 1),
	} {
		if _, err := Read(nodeWith(text)); err == nil || errors.Is(err, ErrUnpublished) {
			t.Errorf("%q gives %v", text, err)
		}
	}
}

func TestRemaining(t *testing.T) {
	for age, want := range map[time.Duration]Days{
		-3 * day: 14, 0: 14, time.Second: 13, 7 * day: 7, 7*day + time.Second: 6, 13*day + time.Second: 0, 400 * day: 0,
	} {
		if got := testState().Remaining(born.Add(age)); got != want {
			t.Errorf("at age %v: %d days, want %d", age, got, want)
		}
	}
}

func TestEarliestIgnoresUnknownTimes(t *testing.T) {
	if got := Earliest(time.Time{}, born.Add(day), born.Add(time.Millisecond), time.Time{}); !got.Equal(born) {
		t.Errorf("got %v, want %v", got, born)
	}
}
