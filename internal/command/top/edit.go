package top

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodesteward/nodesteward/cgroup"
)

// podPatch is the part of a pod's spec that a patch changes.
type podPatch struct {
	Resources      *corev1.ResourceRequirements `json:"resources,omitempty"`
	InitContainers []containerPatch             `json:"initContainers,omitempty"`
	Containers     []containerPatch             `json:"containers,omitempty"`
}

type containerPatch struct {
	Name      string                      `json:"name"`
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
	Env       []corev1.EnvVar             `json:"env,omitempty"`
}

func (p podPatch) isEmpty() bool {
	return p.Resources == nil && len(p.InitContainers)+len(p.Containers) == 0
}

// specEdit turns suggestions into a patch of a pod template.
type specEdit struct {
	template *corev1.PodSpec
	// pod is a running pod of it, which has the defaults that admission added.
	pod *corev1.Pod
	// resizeOnly is set for a pod with no controller, whose variables can't be changed.
	resizeOnly bool

	patch podPatch
	notes []string
	// changedRequests has those that the template had before.
	changedRequests []requestChange
}

func (e *specEdit) note(container, format string, args ...any) {
	e.notes = append(e.notes, container+": "+fmt.Sprintf(format, args...))
}

func findContainer(spec *corev1.PodSpec, name string) (c *corev1.Container, init bool) {
	all := slices.Concat(spec.InitContainers, spec.Containers)
	if i := slices.IndexFunc(all, func(c corev1.Container) bool { return c.Name == name }); i >= 0 {
		return &all[i], i < len(spec.InitContainers)
	}
	return nil, false
}

func (e *specEdit) position(container string) int {
	all := slices.Concat(e.template.InitContainers, e.template.Containers)
	return slices.IndexFunc(all, func(c corev1.Container) bool { return c.Name == container })
}

func (e *specEdit) apply(r Replicas) {
	e.note(r.Container, "%s", r.Remedy)
	container, init := findContainer(e.template, r.Container)
	if container == nil {
		e.note(r.Container, "left out, because it is not in the pod template; set it where it is injected")
		return
	}
	s, have := *r.Suggestion, container.Resources
	if inPod, _ := findContainer(&e.pod.Spec, r.Container); inPod != nil {
		have = withDefaults(have, inPod.Resources)
	}
	guaranteed := e.pod.Status.QOSClass == corev1.PodQOSGuaranteed
	tooLarge := guaranteed && s.LimitOverNode
	if tooLarge {
		e.note(r.Container, "the CPU is left as it is, because a Guaranteed pod requests its limit, and the new one would not fit its node")
		s.LimitCores, s.RequestCores = 0, 0
	}
	if s.MemoryOverNode {
		e.note(r.Container, "the memory is left as it is, because the new amount might not fit its node")
		s.MemoryLimitBytes, tooLarge = 0, true
	}
	podLimit := 0.0
	if r.SharesPodLimit && s.LimitCores > 0 {
		podLimit = s.LimitCores
		if e.template.Resources == nil && r.LimitCores != nil {
			// The pod's limit is the sum of its containers'.
			s.LimitCores = have.Limits.Cpu().AsApproximateFloat64() + podLimit - *r.LimitCores
		} else {
			s.LimitCores = 0
		}
	}
	env, heap := e.variables(container, s)
	patch := containerPatch{Name: r.Container, Env: env}
	cpu := change{corev1.ResourceCPU, millicores(s.LimitCores), millicores(s.RequestCores), r.Verdict == cgroup.OK}
	memory := change{name: corev1.ResourceMemory, limit: *resource.NewQuantity(int64(s.MemoryLimitBytes), resource.BinarySI)}
	if request := have.Requests.Memory(); heap > 0 && !request.IsZero() {
		// A pod that uses more than it requests is the first that a full node evicts.
		memory.request = *resource.NewQuantity(int64(max(s.MemoryRequestBytes, heap)), resource.BinarySI)
	}
	cpu.apply(&patch.Resources, have, guaranteed)
	memory.apply(&patch.Resources, have, guaranteed)
	e.raisePod(change{name: corev1.ResourceCPU, limit: millicores(podLimit)}, have, patch.Resources, guaranteed)
	e.raisePod(change{name: corev1.ResourceMemory}, have, patch.Resources, guaranteed)
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		if from, to := have.Requests[name], patch.Resources.Requests[name]; !from.IsZero() && !to.IsZero() && !from.Equal(to) {
			e.changedRequests = append(e.changedRequests, requestChange{r.Container, name, from, to})
		}
	}

	switch {
	case len(patch.Env)+len(patch.Resources.Limits)+len(patch.Resources.Requests) == 0:
		if podLimit == 0 && !tooLarge {
			e.note(r.Container, "the template has these amounts already, or higher ones")
		}
	case init:
		e.patch.InitContainers = append(e.patch.InitContainers, patch)
	default:
		e.patch.Containers = append(e.patch.Containers, patch)
	}
	if guaranteed && len(patch.Resources.Limits) > 0 {
		e.note(r.Container, "the requests follow the limits, so that the pod stays Guaranteed")
	}
}

// raisePod keeps the pod's own resources, if it has any, at or above what the API server wants of them:
// its limit no lower than a container's, and its request no lower than the containers' sum.
func (e *specEdit) raisePod(c change, before, after corev1.ResourceRequirements, guaranteed bool) {
	if e.template.Resources == nil {
		return
	}
	patch := cmp.Or(e.patch.Resources, &corev1.ResourceRequirements{})
	have := withDefaults(*patch, *e.template.Resources)
	if _, limited := have.Limits[c.name]; limited {
		c.limit = larger(c.limit, after.Limits[c.name])
	}
	if request, raised := after.Requests[c.name]; raised && request.Cmp(before.Requests[c.name]) > 0 {
		if sum, requested := have.Requests[c.name]; requested {
			sum = sum.DeepCopy()
			sum.Add(request)
			sum.Sub(before.Requests[c.name])
			c.request = sum
		}
	}
	c.apply(patch, have, guaranteed)
	if len(patch.Limits)+len(patch.Requests) > 0 {
		e.patch.Resources = patch
	}
}

// change is a new limit and request of one resource. A zero amount stays as it is.
type change struct {
	name           corev1.ResourceName
	limit, request resource.Quantity
	// lower is set if the limit is meant to fall. Otherwise a template that has moved on is not taken back.
	lower bool
}

func (c change) apply(patch *corev1.ResourceRequirements, have corev1.ResourceRequirements, guaranteed bool) {
	oldLimit, oldRequest := have.Limits[c.name], have.Requests[c.name]
	limit, request := larger(oldLimit, c.limit), larger(oldRequest, c.request)
	switch {
	case c.lower && !c.limit.IsZero():
		limit = c.limit
		if request.Cmp(limit) > 0 {
			request = limit
		}
	case !limit.IsZero():
		limit = larger(limit, request)
	}
	if guaranteed && !limit.IsZero() {
		request = limit
	}
	if !limit.Equal(oldLimit) {
		patch.Limits = with(patch.Limits, c.name, limit)
	}
	// A request that is left out would default to the new limit.
	if !request.IsZero() && (!limit.Equal(oldLimit) || !request.Equal(oldRequest)) {
		patch.Requests = with(patch.Requests, c.name, request)
	}
}

// withDefaults fills in the amounts that own lacks.
func withDefaults(own, defaults corev1.ResourceRequirements) corev1.ResourceRequirements {
	all := *defaults.DeepCopy()
	for name, amount := range own.Limits {
		all.Limits = with(all.Limits, name, amount)
	}
	for name, amount := range own.Requests {
		all.Requests = with(all.Requests, name, amount)
	}
	return all
}

func with(list corev1.ResourceList, name corev1.ResourceName, amount resource.Quantity) corev1.ResourceList {
	if list == nil {
		list = corev1.ResourceList{}
	}
	list[name] = amount
	return list
}

func larger(a, b resource.Quantity) resource.Quantity {
	if b.Cmp(a) > 0 {
		return b
	}
	return a
}

func millicores(cores float64) resource.Quantity {
	return *resource.NewMilliQuantity(int64(math.Round(cores*1000)), resource.DecimalSI)
}
