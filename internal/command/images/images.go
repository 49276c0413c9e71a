// Package images lists the images that clusters use, for a registry's cleaner to keep.
// A cleaner deletes what is missing from the list, so there is a whole list or none.
package images

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/nodesteward/nodesteward/internal/kube"
)

// parallelClusters bounds the pages that are in memory at once.
const parallelClusters = 4

// Cluster is one to read. Name is its context, or empty for the current one.
type Cluster struct {
	Name string
	API  *kube.Client
}

// InUse returns the images of all the clusters, sorted.
func InUse(ctx context.Context, clusters []Cluster) ([]string, error) {
	all := references{}
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelClusters)
	for _, cluster := range clusters {
		group.Go(func() error {
			found, err := read(ctx, cluster.API)
			if err != nil && cluster.Name != "" {
				err = fmt.Errorf("context %s: %w", cluster.Name, err)
			}
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(all, found)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("no image is listed, since some in use could be missed: %w", err)
	}
	return slices.Sorted(maps.Keys(all)), nil
}

// read takes owners before what they create. An image that is rolled out meanwhile then shows in a later list.
func read(ctx context.Context, api *kube.Client) (references, error) {
	const all = metav1.NamespaceAll
	r := references{}
	for _, kind := range []func(context.Context) error{
		func(ctx context.Context) error { return r.addCustom(ctx, api) },
		each("CronJobs", api.CronJobs(all).List, func(c *batchv1.CronJob) { r.addSpec(&c.Spec.JobTemplate.Spec.Template.Spec) }),
		each("Jobs", api.Jobs(all).List, func(j *batchv1.Job) { r.addSpec(&j.Spec.Template.Spec) }),
		each("Deployments", api.Deployments(all).List, func(d *appsv1.Deployment) { r.addSpec(&d.Spec.Template.Spec) }),
		each("ReplicaSets", api.ReplicaSets(all).List, func(s *appsv1.ReplicaSet) { r.addSpec(&s.Spec.Template.Spec) }),
		each("StatefulSets", api.StatefulSets(all).List, func(s *appsv1.StatefulSet) { r.addSpec(&s.Spec.Template.Spec) }),
		each("DaemonSets", api.DaemonSets(all).List, func(s *appsv1.DaemonSet) { r.addSpec(&s.Spec.Template.Spec) }),
		func(ctx context.Context) error { return r.addRevisions(ctx, api) },
		each("ReplicationControllers", api.ReplicationControllers(all).List, func(c *corev1.ReplicationController) {
			if c.Spec.Template != nil {
				r.addSpec(&c.Spec.Template.Spec)
			}
		}),
		each("pods", api.Pods(all).List, r.addPod),
	} {
		if err := kind(ctx); err != nil {
			return nil, err
		}
	}
	if len(r) == 0 {
		return nil, errors.New("the cluster shows no image at all, which no working cluster does")
	}
	return r, nil
}

func each[L runtime.Object, Item any](kind string, list kube.ListFunc[L], visit func(*Item)) func(context.Context) error {
	return func(ctx context.Context) error {
		if err := kube.Each(ctx, list, metav1.ListOptions{Limit: kube.LargePage}, visit); err != nil {
			return fmt.Errorf("list %s: %w", kind, err)
		}
		return nil
	}
}

// addRevisions covers the rollbacks of StatefulSets and DaemonSets. Other controllers store other things in such objects.
func (r references) addRevisions(ctx context.Context, api *kube.Client) error {
	var unreadable error
	err := each("ControllerRevisions", api.ControllerRevisions(metav1.NamespaceAll).List, func(revision *appsv1.ControllerRevision) {
		var data struct {
			Spec struct{ Template corev1.PodTemplateSpec }
		}
		err := json.Unmarshal(revision.Data.Raw, &data)
		if owner := metav1.GetControllerOf(revision); err != nil && owner != nil && owner.APIVersion == "apps/v1" {
			unreadable = fmt.Errorf("read ControllerRevision %s/%s: %w", revision.Namespace, revision.Name, err)
		}
		r.addSpec(&data.Spec.Template.Spec)
	})(ctx)
	return errors.Join(err, unreadable)
}
