package top

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/internal/host/gcthreads"
)

// javaOptions is read after the command line, so it wins over an -Xmx in the image's entrypoint.
// JAVA_TOOL_OPTIONS is read before it, and setting that would also hide the image's own value.
const javaOptions = "_JAVA_OPTIONS"

// variables returns the variables to set. JVM options join those that the template has, in place of any of the same name.
func (e *specEdit) variables(container *corev1.Container, s cgroup.Suggestion) (changed []corev1.EnvVar) {
	current := func(name string) (found corev1.EnvVar) {
		for _, v := range container.Env {
			if v.Name == name {
				found = v
			}
		}
		return found
	}
	unknown := func(setting string) bool {
		known := knownSetting.MatchString(setting)
		if !known {
			e.note(container.Name, "%s is left out, because this release does not know it", setting)
		}
		return !known
	}
	settings, options := slices.DeleteFunc(slices.Clone(s.Env), unknown), slices.DeleteFunc(slices.Clone(s.JavaOptions), unknown)
	heap := gcthreads.ParseHeap(
		strings.Fields(current("JAVA_TOOL_OPTIONS").Value + " " + current("JDK_JAVA_OPTIONS").Value + " " + current(javaOptions).Value))
	options = slices.DeleteFunc(options, func(option string) bool {
		conflict := conflicts(gcthreads.ParseHeap([]string{option}), heap)
		if conflict {
			e.note(container.Name, "%s is left out, because it conflicts with the heap that the template's variables set", option)
		}
		return conflict
	})
	if len(options) > 0 {
		kept := slices.DeleteFunc(strings.Fields(current(javaOptions).Value), func(old string) bool {
			return slices.ContainsFunc(options, func(option string) bool { return optionName(option) == optionName(old) })
		})
		settings = append(settings, javaOptions+"="+strings.Join(append(kept, options...), " "))
	}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		switch old := current(name); {
		case old.ValueFrom != nil || e.resizeOnly:
			e.note(container.Name, "%s is left out, because it can't be patched here", setting)
		case old.Value != value:
			changed = append(changed, corev1.EnvVar{Name: name, Value: value})
		}
	}
	return changed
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
