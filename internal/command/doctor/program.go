package doctor

import (
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/workload"
)

type programKind int

const (
	ownAgent programKind = iota
	terminationHandler
	clusterAutoscaler
	kured
)

// program is a container whose configuration matters to the checks.
type program struct {
	kind programKind
	name string // the last part of its image's name
	args []string
	env  []corev1.EnvVar
}

func programOf(p *corev1.Pod) *program {
	isAgent := p.Labels["app.kubernetes.io/name"] == "nodesteward" && p.Labels["app.kubernetes.io/component"] == "agent"
	for i := range p.Spec.Containers {
		c := &p.Spec.Containers[i]
		found := program{name: imageName(c.Image), env: c.Env}
		switch {
		case isAgent && (c.Name == "agent" || !hasContainer(p, "agent")):
			found.kind = ownAgent
		case strings.Contains(found.name, "termination-handler"), strings.Contains(found.name, "termination-notice-handler"):
			found.kind = terminationHandler
		case strings.HasPrefix(found.name, "cluster-autoscaler"):
			found.kind = clusterAutoscaler
		case found.name == "kured":
			found.kind = kured
		default:
			continue
		}
		// Splitting words also covers a command line given to `sh -c`.
		found.args = strings.Fields(strings.Join(c.Command, " ") + " " + strings.Join(c.Args, " "))
		return new(found)
	}
	return nil
}

func hasContainer(p *corev1.Pod, name string) bool {
	for i := range p.Spec.Containers {
		if p.Spec.Containers[i].Name == name {
			return true
		}
	}
	return false
}

// imageName strips the registry, path, tag and digest.
func imageName(image string) string {
	image, _, _ = strings.Cut(image, "@")
	name, _, _ := strings.Cut(path.Base(image), ":")
	return name
}

func (p *pod) runs(kind programKind) bool { return p.program != nil && p.program.kind == kind }

// flag returns every value given as --name=value or --name value. A bare --name gives "true".
func (p *program) flag(name string) []string {
	var values []string
	for i, arg := range p.args {
		key, value, hasValue := strings.Cut(strings.Trim(arg, `"'`), "=")
		if key != "--"+name && key != "-"+name {
			continue
		}
		if !hasValue {
			value = "true"
			if i+1 < len(p.args) && !strings.HasPrefix(p.args[i+1], "-") && p.args[i+1] != `\` {
				value = p.args[i+1]
			}
		}
		values = append(values, strings.Trim(value, `"'`))
	}
	return values
}

// setting returns a flag's last value, or else that of the variable named after it.
func (p *program) setting(name string) string {
	if values := p.flag(name); len(values) > 0 {
		return values[len(values)-1]
	}
	variable := strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
	switch p.kind {
	case ownAgent:
		variable = "NODESTEWARD_" + variable
	case kured:
		variable = "KURED_" + variable
	}
	for _, e := range p.env {
		if e.Name == variable {
			return strings.TrimSpace(e.Value)
		}
	}
	return ""
}

func (p *program) enabled(name string) bool {
	return workload.IsOn(p.setting(name))
}
