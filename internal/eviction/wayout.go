package eviction

import "github.com/nodesteward/nodesteward/internal/departure"

// WayOut is what would get a voluntary drain past the thing that holds it.
type WayOut int

// The ways out.
const (
	AllowDowntime WayOut = iota + 1
	Force
	ForceVolume
	IgnorePromises
	RemoveAnnotation
	Deadline
)

// Held is the error of a drain that something holds on purpose.
type Held struct {
	Err    error
	WayOut WayOut
}

func (h Held) Error() string { return h.Err.Error() }

// Advice names the flag or the annotation. An automatic drain has no flags, so there it takes a request.
func (w WayOut) Advice(plan departure.Plan) string {
	flag := func(name string) string {
		if plan.Request == "" {
			return "ask for the drain yourself with " + name
		}
		return "pass " + name
	}
	switch w {
	case AllowDowntime:
		return flag("--allow-downtime") + ", or annotate the workload's pods " + departure.AllowDowntimeAnnotation + "=true"
	case Force:
		return flag("--force") + ", or annotate the pod " + departure.SafeToEvictAnnotation + "=true"
	case ForceVolume:
		return flag("--force")
	case IgnorePromises:
		return flag("--ignore-promises")
	case RemoveAnnotation:
		return "remove that annotation"
	}
	return "set a deadline, as in nodesteward drain NODE --within 10m"
}

// WayOut is zero for no protection.
func (p Protection) WayOut() WayOut {
	switch {
	case p.Annotation != "":
		return RemoveAnnotation
	case !p.PromisedUntil.IsZero():
		return IgnorePromises
	case p.NoController:
		return Force
	}
	return 0
}
