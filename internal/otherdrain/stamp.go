package otherdrain

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
)

const (
	// AnswerTime is how long a stamp alone holds a pod. An agent that is alive has marked the pod by then.
	AnswerTime = 5 * time.Second
	// MaxSkew is how far the clock that wrote a stamp or a mark may be ahead. A later time is forged.
	MaxSkew = 5 * time.Second
	// renewAfter is how long after its longest hold a stamp is taken for that of a drain which someone has abandoned.
	renewAfter = 2 * time.Minute
	// maxText bounds the name of a user.
	maxText = 200
)

// Stamp is on a pod whose eviction the webhook has put off.
type Stamp struct {
	departure.Versioned
	At time.Time `json:"at"`
	// By is the user who asked, and GraceSeconds the grace period that it asked for, if any.
	By           string `json:"by"`
	GraceSeconds int64  `json:"graceSeconds,omitempty"`
	// Taint is what kept the pod's replacement off the node. A cordon has its taint's key.
	Taint corev1.Taint `json:"taint"`
	// Renewed is set if the pod had an earlier stamp for the same taint.
	Renewed bool `json:"renewed,omitempty"`
}

// StampFor returns the stamp by which an eviction is judged, and whether the pod has yet to get it.
// It returns nil if nothing keeps the pod's replacement off the node.
// A pod gets at most two for each cordon or taint, or an evictor that seldom tries would be refused for ever.
func StampFor(n *corev1.Node, pod *corev1.Pod, longest time.Duration, now time.Time) (stamp *Stamp, isNew bool) {
	taints, old := Taints(n, &pod.Spec), CurrentStamp(n, pod, now)
	switch {
	case len(taints) == 0:
		return nil, false
	case old == nil || !old.IsFor(taints[0]):
		return &Stamp{At: now, Taint: taints[0]}, true
	case !old.Renewed && now.Sub(old.At) > LongestHold(n, longest)+renewAfter:
		return &Stamp{At: now, Taint: taints[0], Renewed: true}, true
	}
	return old, false
}

// IsStamped reports whether a pod has a Stamp, readable or not.
func IsStamped(pod *corev1.Pod) bool {
	_, found := pod.Annotations[departure.StampAnnotation]
	return found
}

// ReadStamp returns nil for a pod with no stamp, or one that cannot be read.
func ReadStamp(pod *corev1.Pod) *Stamp {
	var stamp Stamp
	if !IsStamped(pod) || json.Unmarshal([]byte(pod.Annotations[departure.StampAnnotation]), &stamp) != nil {
		return nil
	}
	stamp.By = fmt.Sprintf("%.*s", maxText, stamp.By)
	return &stamp
}

// CurrentStamp is ReadStamp, but only for as long as the node has the cordon or the taint that the stamp is for.
func CurrentStamp(n *corev1.Node, pod *corev1.Pod, now time.Time) *Stamp {
	stamp := ReadStamp(pod)
	if stamp == nil || stamp.At.After(now.Add(MaxSkew)) || !slices.ContainsFunc(Taints(n, &pod.Spec), stamp.IsFor) {
		return nil
	}
	return stamp
}

// IsFor tells a taint from an earlier one of the same key by its value and its time, where it has those.
func (s *Stamp) IsFor(taint corev1.Taint) bool {
	sameTime := s.Taint.TimeAdded == nil || taint.TimeAdded == nil || s.Taint.TimeAdded.Equal(taint.TimeAdded)
	return s.Taint.Key == taint.Key && s.Taint.Value == taint.Value && sameTime
}

// Write puts the stamp on a pod. It fails on a later pod of the same name.
func (s Stamp) Write(ctx context.Context, pods kube.Pods, pod *corev1.Pod) error {
	s.By = fmt.Sprintf("%.*s", maxText, s.By)
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return patchStamp(ctx, pods, pod.Name, stampPatch{UID: pod.UID}, new(string(text)))
}

// RemoveStamp fails with a conflict if the pod has a resource version and has changed since, because it may have a new stamp.
func RemoveStamp(ctx context.Context, pods kube.Pods, pod *corev1.Pod) error {
	return kube.IgnoreNotFound(patchStamp(ctx, pods, pod.Name, stampPatch{UID: pod.UID, ResourceVersion: pod.ResourceVersion}, nil))
}

type stampPatch struct {
	UID             types.UID          `json:"uid"`
	ResourceVersion string             `json:"resourceVersion,omitempty"`
	Annotations     map[string]*string `json:"annotations"`
}

func patchStamp(ctx context.Context, pods kube.Pods, name string, patch stampPatch, text *string) error {
	patch.Annotations = map[string]*string{departure.StampAnnotation: text}
	body, err := json.Marshal(map[string]stampPatch{"metadata": patch})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	_, err = pods.Patch(ctx, name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: "nodesteward"})
	return err
}
