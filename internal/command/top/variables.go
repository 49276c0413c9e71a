package top

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/internal/host/gcthreads"
)

// javaOptions is read after the command line, so it wins over an -Xmx in the image's entrypoint.
// JAVA_TOOL_OPTIONS is read before it, and setting that would also hide the image's own value.
const javaOptions = "_JAVA_OPTIONS"

// dotNetHeap is in hexadecimal. Without it, the heap may take three quarters of the memory limit.
const dotNetHeap = "DOTNET_GCHeapHardLimit"

func variable(container *corev1.Container, name string) (found corev1.EnvVar) {
	for _, v := range container.Env {
		if v.Name == name {
			found = v
		}
	}
	return found
}

// variables returns the variables to set, in the template's order, and the size of the heap that they raise, if any.
func (e *specEdit) variables(container *corev1.Container, s cgroup.Suggestion) (changed []corev1.EnvVar, heap float64) {
	keep := func(settings []string, whyNot func(string) string) []string {
		return slices.DeleteFunc(slices.Clone(settings), func(setting string) bool {
			why := "this release does not know it"
			if s.MemoryOverNode && heapSize(setting) > 0 {
				why = "the node may not have that much memory"
			} else if knownSetting.MatchString(setting) {
				why = whyNot(setting)
			}
			if why != "" {
				e.note(container.Name, "%s is left out, because %s", setting, why)
			}
			return why != ""
		})
	}
	settings := keep(s.Env, func(setting string) string {
		name, _, _ := strings.Cut(setting, "=")
		if have := heapSize(name + "=" + variable(container, name).Value); name == dotNetHeap && (have == 0 || have > heapSize(setting)) {
			return "the template has no lower limit, so it might shrink the heap"
		}
		return e.whyFixed(container, name)
	})
	options := keep(s.JavaOptions, func(option string) string { return e.whyUnsafe(container, s, option) })
	for _, setting := range slices.Concat(settings, options) {
		heap = max(heap, float64(heapSize(setting)))
	}
	// JVM options join those that the template has, in place of any of the same name.
	if len(options) > 0 {
		kept := slices.DeleteFunc(strings.Fields(variable(container, javaOptions).Value), func(old string) bool {
			return slices.ContainsFunc(options, func(option string) bool { return optionName(option) == optionName(old) })
		})
		settings = append(settings, javaOptions+"="+strings.Join(append(kept, options...), " "))
	}
	for _, setting := range settings {
		if name, value, _ := strings.Cut(setting, "="); variable(container, name).Value != value {
			changed = append(changed, corev1.EnvVar{Name: name, Value: value})
		}
	}
	// A value may refer only to the variables before it.
	position := func(v corev1.EnvVar) uint {
		return uint(slices.IndexFunc(container.Env, func(old corev1.EnvVar) bool { return old.Name == v.Name })) // -1 goes last
	}
	slices.SortStableFunc(changed, func(a, b corev1.EnvVar) int { return cmp.Compare(position(a), position(b)) })
	return changed, heap
}

// heapSize is 0 for a variable or a JVM option that sizes no heap.
func heapSize(setting string) uint64 {
	if size, isDotNet := strings.CutPrefix(setting, dotNetHeap+"="); isDotNet {
		bytes, _ := strconv.ParseUint(strings.TrimPrefix(strings.ToLower(size), "0x"), 16, 63)
		return bytes
	}
	sizes := gcthreads.ParseHeap([]string{setting})
	return max(sizes.Initial, sizes.Max)
}

// whyFixed returns why a patch cannot set a variable, or "".
func (e *specEdit) whyFixed(container *corev1.Container, name string) string {
	if variable(container, name).ValueFrom != nil || e.resizeOnly {
		return "it can't be patched here"
	}
	return ""
}

// whyUnsafe returns why a JVM option might do harm, or "". Neither the image's variables nor those of envFrom can be seen.
func (e *specEdit) whyUnsafe(container *corev1.Container, s cgroup.Suggestion, option string) string {
	var options []string
	for _, name := range []string{"JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", javaOptions} {
		options = append(options, strings.Fields(variable(container, name).Value)...)
	}
	own, have, suggested := variable(container, javaOptions), gcthreads.ParseHeap(options), gcthreads.ParseHeap([]string{option})
	switch why := e.whyFixed(container, javaOptions); {
	case why != "":
		return why
	case own.Name == "":
		return "setting " + javaOptions + " would hide a value from the image or from envFrom; " +
			"add that variable to the template, even empty, and the patch adds to it"
	case strings.ContainsAny(own.Value, `"'`):
		return javaOptions + " has quotes in it"
	case conflicts(suggested, have):
		return "it conflicts with the heap that the template's variables set"
	case suggested.Initial+suggested.Max > 0 && s.HeapUnseen && have.Max == 0:
		return "neither the command line nor the template sizes the heap, so the image or envFrom may"
	case suggested.Initial > 0 && runsCommands(container):
		return "a JVM that an exec probe or a hook starts would read it too, and might not start"
	}
	return ""
}

func runsCommands(c *corev1.Container) bool {
	hooks := cmp.Or(c.Lifecycle, &corev1.Lifecycle{})
	return slices.ContainsFunc([]*corev1.Probe{c.StartupProbe, c.ReadinessProbe, c.LivenessProbe},
		func(p *corev1.Probe) bool { return p != nil && p.Exec != nil }) ||
		slices.ContainsFunc([]*corev1.LifecycleHandler{hooks.PostStart, hooks.PreStop},
			func(h *corev1.LifecycleHandler) bool { return h != nil && h.Exec != nil })
}

// conflicts reports whether a suggested size would lower a heap, or put its initial size over its largest, which stops the JVM.
// The agent sees only the command line.
func conflicts(suggested, have gcthreads.Heap) bool {
	if suggested.Max > 0 {
		return suggested.Max < max(have.Initial, have.Max)
	}
	return suggested.Initial > 0 && (suggested.Initial < have.Initial || have.Max > 0 && suggested.Initial > have.Max)
}

// knownSetting matches those that agents suggest. A report comes from the network, and must not set just any.
var knownSetting = regexp.MustCompile(`^(-Xm[sx]|-Xgcthreads|-XX:(ParallelGCThreads|ConcGCThreads|ActiveProcessorCount)=|` +
	`(GOMAXPROCS|DOTNET_PROCESSOR_COUNT|DOTNET_GCHeapCount|DOTNET_GCHeapHardLimit)=)[0-9A-F]+m?$`)

// optionName takes the value off an option such as -Xmx512m or -XX:ParallelGCThreads=2.
func optionName(option string) string {
	if end := strings.IndexAny(option, "=0123456789"); end >= 0 {
		return option[:end]
	}
	return option
}
