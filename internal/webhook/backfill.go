package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/lifespan"
)

// pageSize bounds the objects in memory, of which a list holds up to three pages.
// The lists name no resource version, because the API server ignores the limit at version 0.
const pageSize = 50

// backfillPods adds tolerations to the unscheduled pods that were created while the webhook was down.
// It adds no affinity, because a pod's affinity is immutable.
func (w *Webhook) backfillPods(ctx context.Context) error {
	const unscheduled = "spec.nodeName=,status.phase=Pending"
	return forEach(ctx, "Pending pods", w.api.Pods(metav1.NamespaceAll).List, unscheduled, func(pod *corev1.Pod) error {
		if isExempt(pod) || w.hasTolerations(pod) {
			return nil
		}
		req, checkErr := w.readRequest(ctx, pod.Namespace, pod.Labels)
		p := w.tolerate(&pod.Spec, req)
		if req.refusal != nil {
			p = append(p, annotate(&pod.ObjectMeta, lifespan.RefusedAnnotation, req.refusal.Error())...)
		}
		return errors.Join(checkErr, backfill(ctx, w, kindPod, &pod.ObjectMeta, p, w.api.Pods(pod.Namespace).Patch))
	})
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
	system := w.api.Deployments(metav1.NamespaceSystem)
	return errors.Join(
		forEach(ctx, "DaemonSets", w.api.DaemonSets(metav1.NamespaceAll).List, "", func(set *appsv1.DaemonSet) error {
			return backfillTemplate(ctx, w, kindDaemonSet, set, &set.Spec.Template, w.api.DaemonSets(set.Namespace).Patch)
		}),
		forEach(ctx, "Deployments", system.List, "", func(deployment *appsv1.Deployment) error {
			return backfillTemplate(ctx, w, kindDeployment, deployment, &deployment.Spec.Template, system.Patch)
		}),
	)
}

// patcher is a resource's Patch.
type patcher[T any] func(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error)

// backfillTemplate sends an empty patch, to which the webhook then adds the toleration as to any update. Tolerations are
// an atomic list: whoever patched it would own all of it, and its owner's next server-side apply would conflict.
func backfillTemplate[T metav1.Object](
	ctx context.Context, w *Webhook, kind string, object T, template *corev1.PodTemplateSpec, send patcher[T],
) error {
	meta := &metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: object.GetName(), Labels: object.GetLabels()}
	if len(w.tolerateInTemplate(kind, meta, template)) == 0 || object.GetDeletionTimestamp() != nil {
		return nil
	}
	updated, err := send(ctx, meta.Name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{FieldManager: "nodesteward"})
	if err == nil && updated.GetGeneration() == object.GetGeneration() {
		err = errors.New("the API server did not call the webhook for it")
	}
	return w.noteBackfill(kind, meta, err)
}

// forEach lists in pages and visits every item, even after a visit has failed.
func forEach[L runtime.Object, Item any](
	ctx context.Context, what string, list kube.ListFunc[L], fieldSelector string, visit func(*Item) error,
) error {
	failures, err := kube.Collect(ctx, list, metav1.ListOptions{FieldSelector: fieldSelector, Limit: pageSize}, visit)
	if err != nil {
		return fmt.Errorf("list %s: %w", what, err)
	}
	return summarize(failures)
}

// backfill sends a patch, if there is one. If two replicas send the same patch, one gets a conflict, which is ignored.
func backfill[T any](ctx context.Context, w *Webhook, kind string, meta *metav1.ObjectMeta, p patch, send patcher[T]) error {
	if len(p) == 0 || meta.DeletionTimestamp != nil {
		return nil
	}
	body, err := json.Marshal(p.ifUnchanged(meta))
	if err == nil {
		_, err = send(ctx, meta.Name, types.JSONPatchType, body, metav1.PatchOptions{FieldManager: "nodesteward"})
	}
	return w.noteBackfill(kind, meta, err)
}

func (w *Webhook) noteBackfill(kind string, meta *metav1.ObjectMeta, err error) error {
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
