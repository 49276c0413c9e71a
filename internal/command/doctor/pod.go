package doctor

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/otherdrain"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// pod is the little that the checks need of a Pod, so that a large cluster fits in memory.
type pod struct {
	namespace, name, node string
	labels                labels.Set
	// workload is the top controller, such as the Deployment, or the pod itself if it has none.
	workload Object
	// uncontrolled is not the same as a workload of kind Pod: a Spark driver controls its executors.
	uncontrolled bool
	// stays is true of pods that no drain evicts: mirror pods, those on Fargate, and DaemonSet pods that did not opt in.
	stays bool

	ended, pending, ready, crashLooping bool
	spreadsOverZones                    bool
	delaysStop, gatedOnTarget           bool

	// marked pods are in a surge, and detached ones have been taken from their ReplicaSet for it.
	marked, detached bool
	// stamp is set if the webhook has put off its eviction.
	stamp *otherdrain.Stamp
	// unfit is why the pod itself rules a surge out.
	unfit error

	// start is how long it takes to be ready.
	start  time.Duration
	probes probes
	// accepts has the checks whose findings it accepts, and unclear those of our annotations whose values mean nothing.
	accepts, unclear []string

	requests   amounts
	placement  *placement // set if it moves
	needs      eviction.Needs
	protection eviction.Protection
	images     []string
	unpullable []string // images that it fails to pull
	localData  []string // volumes whose content is lost with the node
	claims     []corev1.PersistentVolumeClaimVolumeSource
	tolerated  []string // the keys of taints, except Kubernetes' own
	// indexFailures is how often the pod's index in a Job has failed before.
	indexFailures int
	// program is set if the pod runs one of the few programs whose flags the checks read.
	program *program
}

// evictable reports whether a drain of the pod's node would evict it.
func (p *pod) evictable() bool { return p.node != "" && !p.stays }

// daemon reports whether the pod belongs to its node, as a DaemonSet's does.
func (p *pod) daemon() bool { return p.needs.Tier == eviction.Daemon }

// moves reports whether a drain would evict the pod for it to start elsewhere.
func (p *pod) moves() bool { return p.evictable() && !p.daemon() }

func newPod(from *corev1.Pod, rules eviction.Rules, scheduling *scheduling) *pod {
	needs, leaves := eviction.Classify(from, rules.Self)
	controller := workload.ControllerOf(from)
	p := &pod{
		namespace:     from.Namespace,
		name:          from.Name,
		node:          from.Spec.NodeName,
		labels:        from.Labels,
		workload:      objectOf("Pod", from),
		uncontrolled:  controller.IsZero(),
		ended:         from.DeletionTimestamp != nil || workload.Exited(from),
		pending:       from.Status.Phase == corev1.PodPending,
		stays:         !leaves,
		needs:         needs,
		protection:    rules.Protection(from, time.Now()),
		localData:     localVolumeNames(from),
		indexFailures: indexFailures(from),
		program:       programOf(from),
		delaysStop:    delaysStop(from),
		gatedOnTarget: gatedOnTarget(from),
		marked:        surge.IsMarked(from),
		detached:      surge.IsDetached(from),
		stamp:         otherdrain.ReadStamp(from),
		unfit:         surge.CheckPod(from),
		start:         workload.StartTime(from),
		probes:        probesOf(from),
		accepts:       acceptedBy(from),
		unclear:       unclearAnnotations(from),
		requests:      scheduling.requestsOf(from),
	}
	if !controller.IsZero() {
		p.workload = objectFor(controller)
	}
	if p.moves() {
		p.placement = scheduling.placementOf(from)
	}
	p.ready = workload.IsReady(from)
	p.spreadsOverZones = slices.ContainsFunc(from.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		return c.TopologyKey == corev1.LabelTopologyZone && c.WhenUnsatisfiable == corev1.DoNotSchedule
	})
	for _, v := range from.Spec.Volumes {
		if v.PersistentVolumeClaim != nil {
			p.claims = append(p.claims, *v.PersistentVolumeClaim)
		}
	}
	for _, t := range from.Spec.Tolerations {
		if t.Key != "" && !strings.HasPrefix(t.Key, kubernetesTaintPrefix) && !slices.Contains(p.tolerated, t.Key) {
			p.tolerated = append(p.tolerated, t.Key)
		}
	}
	p.addContainers(from.Spec.InitContainers, from.Status.InitContainerStatuses)
	p.addContainers(from.Spec.Containers, from.Status.ContainerStatuses)
	return p
}

func (p *pod) addContainers(containers []corev1.Container, statuses []corev1.ContainerStatus) {
	for i := range containers {
		c := &containers[i]
		p.images = append(p.images, c.Image)
		at := slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == c.Name })
		if at < 0 {
			continue
		}
		switch status := &statuses[at]; {
		case status.State.Waiting != nil:
			reason := status.State.Waiting.Reason
			// The status names the image as the runtime rewrote it, so take the spec's name.
			if reason == "ImagePullBackOff" || reason == "ErrImagePull" {
				p.unpullable = append(p.unpullable, c.Image)
			}
			p.crashLooping = p.crashLooping || reason == "CrashLoopBackOff"
		case !p.ready && status.RestartCount >= 3:
			// Between two back-offs, a looping container shows as running or terminated.
			p.crashLooping = true
		}
	}
}

func splitList(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
}
