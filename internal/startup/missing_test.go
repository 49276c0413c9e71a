package startup

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

var dns = types.NamespacedName{Namespace: "system", Name: "dns"}

func dnsPod(ready corev1.ConditionStatus, changes ...func(*corev1.Pod)) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: dns.Namespace, Name: "dns-1",
			OwnerReferences: []metav1.OwnerReference{{Kind: "DaemonSet", Name: dns.Name, Controller: new(true)}},
		},
		Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}},
	}
	for _, change := range changes {
		change(pod)
	}
	return pod
}

func TestWhichDaemonSetsAreWaitedFor(t *testing.T) {
	const yes, no, noPod = corev1.ConditionTrue, corev1.ConditionFalse, "it has no pod on this node"
	type pods = []*corev1.Pod
	inZone := func(zone string) *corev1.Affinity {
		return &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: "zone", Operator: corev1.NodeSelectorOpIn, Values: []string{zone}},
			}}},
		}}}
	}
	for name, tc := range map[string]struct {
		spec       corev1.PodSpec
		intolerant bool
		err        error
		taint      string
		pods       pods
		want       string
	}{
		"a ready pod":                     {pods: pods{dnsPod(yes)}},
		"no pod yet":                      {want: noPod},
		"an unready pod":                  {pods: pods{dnsPod(no)}, want: "its pod dns-1 is not ready"},
		"a rollout":                       {pods: pods{dnsPod(no), dnsPod(yes), dnsPod(no)}},
		"a pod that is being deleted":     {pods: pods{dnsPod(yes, func(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.Now()) })}, want: noPod},
		"the name in another namespace":   {pods: pods{dnsPod(yes, func(p *corev1.Pod) { p.Namespace = "shop" })}, want: noPod},
		"the name on a ReplicaSet":        {pods: pods{dnsPod(yes, func(p *corev1.Pod) { p.OwnerReferences[0].Kind = "ReplicaSet" })}, want: noPod},
		"a selector for other nodes":      {spec: corev1.PodSpec{NodeSelector: map[string]string{"zone": "b"}}},
		"an affinity for other nodes":     {spec: corev1.PodSpec{Affinity: inZone("b")}},
		"an affinity for this node":       {spec: corev1.PodSpec{Affinity: inZone("a")}, want: noPod},
		"another node's name":             {spec: corev1.PodSpec{NodeName: "other"}},
		"a pool's taint":                  {taint: "nvidia.com/gpu"},
		"a pool's taint, after the pod":   {taint: "nvidia.com/gpu", pods: pods{dnsPod(no)}, want: "its pod dns-1 is not ready"},
		"a node that is not ready yet":    {taint: corev1.TaintNodeNotReady, want: noPod},
		"another tool's start-up taint":   {taint: "node.cilium.io/agent-not-ready", want: noPod},
		"no toleration":                   {intolerant: true, want: "it does not tolerate the start-up taint"},
		"no toleration, for another pool": {intolerant: true, taint: "nvidia.com/gpu"},
		"an absent DaemonSet":             {err: errAbsent, want: "it does not exist"},
		"a denied watch":                  {err: errors.New("denied"), want: "denied"},
		"a denied watch and a ready pod":  {err: errors.New("denied"), pods: pods{dnsPod(yes)}},
	} {
		n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a", Labels: map[string]string{"zone": "a"}}, Spec: corev1.NodeSpec{Taints: []corev1.Taint{Taint}}}
		if tc.taint != "" {
			n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: tc.taint, Effect: corev1.TaintEffectNoSchedule})
		}
		if !tc.intolerant {
			tc.spec.Tolerations = []corev1.Toleration{{Key: TaintKey, Operator: corev1.TolerationOpExists}}
		}
		known := func(types.NamespacedName) (*corev1.PodSpec, error) { return &tc.spec, tc.err }
		if got := whyWait(dns, known, n, tc.pods); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestParseDaemonSet(t *testing.T) {
	if got, err := ParseDaemonSet("system/dns"); got != dns || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
	for _, text := range []string{"dns", "/dns", "system/", "daemonset/system/dns", "System/dns", "a.b/dns"} {
		if _, err := ParseDaemonSet(text); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%q gives the error %v", text, err)
		}
	}
}
