package top

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// ErrNothingToChange means that there is no patch, because no container has a suggestion that its workload lacks.
var ErrNothingToChange = errors.New("there is nothing to change")

// apiVersions holds the kinds that are understood. A custom resource takes no strategic merge patch.
var apiVersions = map[string]string{
	"Deployment": "apps/v1", "StatefulSet": "apps/v1", "DaemonSet": "apps/v1", "ReplicaSet": "apps/v1",
	"Job": "batch/v1", "CronJob": "batch/v1", "Pod": "v1",
}

// object is the part of a workload of any kind that leads to its pods' spec P.
type object[P any] struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Spec            workloadSpec[P]   `json:"spec"`
}

type workloadSpec[P any] struct {
	Template    *hasSpec[P]               `json:"template,omitempty"`
	JobTemplate *hasSpec[workloadSpec[P]] `json:"jobTemplate,omitempty"`
}

type hasSpec[S any] struct {
	Spec S `json:"spec"`
}

// Patch returns a strategic merge patch in YAML, for the one workload of the summary that has suggestions.
// The patch names its workload, so the API server refuses it for any other.
func (c *Cluster) Patch(ctx context.Context, summary *Summary) (string, error) {
	advised := c.mergeJobs(ctx, slices.DeleteFunc(slices.Clone(summary.Containers), func(r Replicas) bool {
		return r.Suggestion == nil || r.Verdict == cgroup.Bursty // the remedy for bursts is optional
	}))
	var names []string
	for _, r := range advised {
		names = append(names, r.Workload.String())
	}
	slices.Sort(names)
	names = slices.Compact(names)
	switch {
	case len(names) == 0:
		return "", ErrNothingToChange
	case len(names) > 1:
		return "", fmt.Errorf("a patch is for one workload, and %d have suggestions; pick one with -n NAMESPACE KIND/NAME, such as: %s",
			len(names), strings.Join(names[:min(5, len(names))], ", "))
	}
	target := advised[0].Workload
	pod, err := c.API.Pods(target.Namespace).Get(ctx, advised[0].WorstPod, metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("read a pod of %s: %w", target, err)
	}
	edit := &specEdit{template: &pod.Spec, pod: pod, resizeOnly: true}
	if target.Kind != "Pod" {
		target, edit.template, err = c.template(ctx, target)
		if err != nil {
			return "", err
		}
		edit.resizeOnly = false
	}
	// A strategic merge puts a list's items in the patch's order, and containers start in theirs.
	slices.SortStableFunc(advised, func(a, b Replicas) int { return cmp.Compare(edit.position(a.Container), edit.position(b.Container)) })
	for _, r := range advised {
		edit.apply(r)
	}
	edit.notes = append(edit.notes, c.autoscalerNotes(ctx, target, edit.changedRequests)...)
	if edit.patch.isEmpty() {
		return "", fmt.Errorf("%w in %s: %s", ErrNothingToChange, target, strings.Join(edit.notes, "; "))
	}
	return render(target, edit.patch, slices.Concat(edit.notes, summary.Notes()))
}

// mergeJobs returns one row for each container if all rows are of one CronJob's Jobs, and else the rows as they are.
func (c *Cluster) mergeJobs(ctx context.Context, rows []Replicas) []Replicas {
	var merged []Replicas
	for _, r := range rows {
		if r.Kind != "Job" {
			return rows
		}
		var err error
		r.Workload, _, err = c.template(ctx, r.Workload)
		if err != nil || len(merged) > 0 && r.Workload != merged[0].Workload {
			return rows
		}
		if i := slices.IndexFunc(merged, func(m Replicas) bool { return m.Container == r.Container }); i < 0 {
			merged = append(merged, r)
		} else if needsMore(r.row, merged[i].row) > 0 {
			merged[i] = r
		}
	}
	return merged
}

// template reads a workload's pod template. For a Job, whose template can't be changed, it returns the CronJob's.
func (c *Cluster) template(ctx context.Context, w Workload) (Workload, *corev1.PodSpec, error) {
	version, known := apiVersions[w.Kind]
	if !known {
		return w, nil, fmt.Errorf("there is no patch for a %s; without -o yaml, top prints what to set", w.Kind)
	}
	var found object[corev1.PodSpec]
	data, err := c.API.Core().Get().AbsPath(path.Join("/apis", version, "namespaces", w.Namespace, strings.ToLower(w.Kind)+"s", w.Name)).
		SetHeader("Accept", "application/json").Timeout(kube.CallTimeout).Do(ctx).Raw()
	if err == nil {
		err = json.Unmarshal(data, &found)
	}
	if err != nil {
		return w, nil, fmt.Errorf("read %s: %w", w, err)
	}
	owner, spec := workload.ControllerOf(&found.Metadata), found.Spec
	switch {
	case !owner.IsZero() && (w.Kind == "Job" || w.Kind == "ReplicaSet"):
		return c.template(ctx, Workload{w.Namespace, owner.Kind, owner.Name})
	case w.Kind == "Job":
		return w, nil, fmt.Errorf("%s is a Job, whose pods can't be changed; without -o yaml, top prints what to set", w)
	case spec.JobTemplate != nil:
		spec = spec.JobTemplate.Spec
	}
	if spec.Template == nil {
		return w, nil, fmt.Errorf("%s has no pod template", w)
	}
	return w, &spec.Template.Spec, nil
}

func render(target Workload, patch podPatch, notes []string) (string, error) {
	kind := metav1.TypeMeta{APIVersion: apiVersions[target.Kind], Kind: target.Kind}
	meta := metav1.ObjectMeta{Namespace: target.Namespace, Name: target.Name}
	spec := workloadSpec[podPatch]{Template: &hasSpec[podPatch]{patch}}
	command := fmt.Sprintf("kubectl -n %s patch %s %s --patch-file FILE", target.Namespace, strings.ToLower(target.Kind), target.Name)
	var body []byte
	var err error
	switch target.Kind {
	case "Pod":
		command += " --subresource resize"
		body, err = yaml.Marshal(struct {
			object[podPatch] `json:",inline"`
			Spec             podPatch `json:"spec"`
		}{object[podPatch]{TypeMeta: kind, Metadata: meta}, patch})
	case "CronJob":
		spec = workloadSpec[podPatch]{JobTemplate: &hasSpec[workloadSpec[podPatch]]{spec}}
		fallthrough
	default:
		body, err = yaml.Marshal(object[podPatch]{kind, meta, spec})
	}
	var comments strings.Builder
	for _, line := range append(notes, "Apply it with: "+command) {
		comments.WriteString("# " + cli.Escape(line) + "\n")
	}
	return comments.String() + string(body), err
}
