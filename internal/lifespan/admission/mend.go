package admission

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/lifespan"
)

// fromCache lets the API server answer a list from memory. A stale entry costs only a conflict.
const fromCache = "0"

// mendPods gives the pods that still wait for a node what they would have got at creation.
// A pod's affinity cannot change, so that is only the tolerations.
func (w *Webhook) mendPods(ctx context.Context) error {
	waiting, err := w.api.Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{
		FieldSelector: "spec.nodeName=,status.phase=Pending", ResourceVersion: fromCache,
	})
	if err != nil {
		return fmt.Errorf("list Pending pods: %w", err)
	}
	var failures []error
	for i := range waiting.Items {
		pod := &waiting.Items[i]
		if isExempt(pod) || w.isPlaced(pod) {
			continue
		}
		req, unchecked := w.readRequest(ctx, pod.Namespace, pod.Labels)
		p := w.tolerate(&pod.Spec, req)
		if req.refusal != nil {
			p = append(p, annotate(&pod.ObjectMeta, lifespan.RefusedAnnotation, req.refusal.Error())...)
		}
		failures = append(failures, unchecked, mend(ctx, w, kindPod, &pod.ObjectMeta, p, w.api.Pods(pod.Namespace).Patch))
	}
	return summarize(failures)
}

// isPlaced spares a pod that has its tolerations a read of its namespace in every round.
func (w *Webhook) isPlaced(pod *corev1.Pod) bool {
	var req request
	if _, refused := pod.Annotations[lifespan.RefusedAnnotation]; !refused {
		req.days, req.asked, req.refusal = w.config.Policy.Request(pod.Labels)
	}
	return len(w.tolerate(&pod.Spec, req)) == 0
}

// mendWorkloads reaches the workloads that are older than Enforce, or were written while the webhook was down.
func (w *Webhook) mendWorkloads(ctx context.Context) error {
	var failures []error
	all := metav1.ListOptions{ResourceVersion: fromCache}
	if daemonSets, err := w.api.DaemonSets(metav1.NamespaceAll).List(ctx, all); err != nil {
		failures = append(failures, fmt.Errorf("list DaemonSets: %w", err))
	} else {
		for _, set := range daemonSets.Items {
			p := w.tolerateInTemplate(kindDaemonSet, &set.ObjectMeta, &set.Spec.Template)
			failures = append(failures, mend(ctx, w, kindDaemonSet, &set.ObjectMeta, p, w.api.DaemonSets(set.Namespace).Patch))
		}
	}
	system := w.api.Deployments(metav1.NamespaceSystem)
	if deployments, err := system.List(ctx, all); err != nil {
		failures = append(failures, fmt.Errorf("list Deployments: %w", err))
	} else {
		for _, deployment := range deployments.Items {
			p := w.tolerateInTemplate(kindDeployment, &deployment.ObjectMeta, &deployment.Spec.Template)
			failures = append(failures, mend(ctx, w, kindDeployment, &deployment.ObjectMeta, p, system.Patch))
		}
	}
	return summarize(failures)
}

// mend sends a patch, if there is one. Of two replicas that send the same, one gets a conflict.
func mend[T any](
	ctx context.Context, w *Webhook, kind string, meta *metav1.ObjectMeta, p patch,
	send func(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error),
) error {
	if len(p) == 0 || meta.DeletionTimestamp != nil {
		return nil
	}
	body, err := json.Marshal(p.onlyOn(meta))
	if err == nil {
		_, err = send(ctx, meta.Name, types.JSONPatchType, body, metav1.PatchOptions{FieldManager: "nodesteward"})
	}
	switch {
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return fmt.Errorf("patch %s %s/%s: %w", kind, meta.Namespace, meta.Name, err)
	}
	w.metrics.mended.WithLabelValues(kind).Inc()
	w.log.Info("added the lifespan toleration", "kind", kind, "namespace", meta.Namespace, "name", meta.Name)
	return nil
}

// summarize keeps a round in which thousands of patches fail to one line of the log.
func summarize(errs []error) error {
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(errs) > 1 {
		return fmt.Errorf("%w (and %d more)", errs[0], len(errs)-1)
	}
	return errors.Join(errs...)
}
