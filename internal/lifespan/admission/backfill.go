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

// backfillPods adds tolerations to the unscheduled pods that were created while the webhook was down.
// It adds no affinity, because a pod's affinity is immutable.
func (w *Webhook) backfillPods(ctx context.Context) error {
	waiting, err := w.api.Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{
		FieldSelector: "spec.nodeName=,status.phase=Pending", ResourceVersion: fromCache,
	})
	if err != nil {
		return fmt.Errorf("list Pending pods: %w", err)
	}
	var failures []error
	for i := range waiting.Items {
		pod := &waiting.Items[i]
		if isExempt(pod) || w.hasTolerations(pod) {
			continue
		}
		req, checkErr := w.readRequest(ctx, pod.Namespace, pod.Labels)
		p := w.tolerate(&pod.Spec, req)
		if req.refusal != nil {
			p = append(p, annotate(&pod.ObjectMeta, lifespan.RefusedAnnotation, req.refusal.Error())...)
		}
		failures = append(failures, checkErr, backfill(ctx, w, kindPod, &pod.ObjectMeta, p, w.api.Pods(pod.Namespace).Patch))
	}
	return summarize(failures)
}

// hasTolerations reports whether a pod needs no backfill. It saves reading the pod's namespace in every round.
func (w *Webhook) hasTolerations(pod *corev1.Pod) bool {
	var req request
	if _, refused := pod.Annotations[lifespan.RefusedAnnotation]; !refused {
		req.days, req.asked, req.refusal = w.config.Policy.Request(pod.Labels)
	}
	return len(w.tolerate(&pod.Spec, req)) == 0
}

// backfillWorkloads adds the toleration to workloads that were written before Enforce was set, or while the webhook was down.
func (w *Webhook) backfillWorkloads(ctx context.Context) error {
	var failures []error
	all := metav1.ListOptions{ResourceVersion: fromCache}
	if daemonSets, err := w.api.DaemonSets(metav1.NamespaceAll).List(ctx, all); err != nil {
		failures = append(failures, fmt.Errorf("list DaemonSets: %w", err))
	} else {
		for _, set := range daemonSets.Items {
			p := w.tolerateInTemplate(kindDaemonSet, &set.ObjectMeta, &set.Spec.Template)
			failures = append(failures, backfill(ctx, w, kindDaemonSet, &set.ObjectMeta, p, w.api.DaemonSets(set.Namespace).Patch))
		}
	}
	system := w.api.Deployments(metav1.NamespaceSystem)
	if deployments, err := system.List(ctx, all); err != nil {
		failures = append(failures, fmt.Errorf("list Deployments: %w", err))
	} else {
		for _, deployment := range deployments.Items {
			p := w.tolerateInTemplate(kindDeployment, &deployment.ObjectMeta, &deployment.Spec.Template)
			failures = append(failures, backfill(ctx, w, kindDeployment, &deployment.ObjectMeta, p, system.Patch))
		}
	}
	return summarize(failures)
}

// backfill sends a patch, if there is one. If two replicas send the same patch, one gets a conflict, which is ignored.
func backfill[T any](
	ctx context.Context, w *Webhook, kind string, meta *metav1.ObjectMeta, p patch,
	send func(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error),
) error {
	if len(p) == 0 || meta.DeletionTimestamp != nil {
		return nil
	}
	body, err := json.Marshal(p.ifUnchanged(meta))
	if err == nil {
		_, err = send(ctx, meta.Name, types.JSONPatchType, body, metav1.PatchOptions{FieldManager: "nodesteward"})
	}
	switch {
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return fmt.Errorf("patch %s %s/%s: %w", kind, meta.Namespace, meta.Name, err)
	}
	w.metrics.backfilled.WithLabelValues(kind).Inc()
	w.log.Info("added the lifespan toleration", "kind", kind, "namespace", meta.Namespace, "name", meta.Name)
	return nil
}

// summarize returns the first error and a count, so that thousands of failed patches make one log line.
func summarize(errs []error) error {
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(errs) > 1 {
		return fmt.Errorf("%w (and %d more)", errs[0], len(errs)-1)
	}
	return errors.Join(errs...)
}
