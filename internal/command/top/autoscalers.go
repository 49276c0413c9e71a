package top

import (
	"context"
	"fmt"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/kube"
)

// requestChange is a container's request before and after the patch.
type requestChange struct {
	container string
	resource  corev1.ResourceName
	from, to  resource.Quantity
}

// autoscalerNotes says what the new requests do to an autoscaler whose target is a share of them.
func (c *Cluster) autoscalerNotes(ctx context.Context, target Workload, changes []requestChange) (notes []string) {
	if len(changes) == 0 || target.Kind == "Pod" || target.Kind == "CronJob" || target.Kind == "DaemonSet" {
		return nil
	}
	list := c.API.HorizontalPodAutoscalers(target.Namespace).List
	err := kube.Each(ctx, list, metav1.ListOptions{}, func(h *autoscalingv2.HorizontalPodAutoscaler) {
		if ref := h.Spec.ScaleTargetRef; ref.Kind != target.Kind || ref.Name != target.Name {
			return
		}
		for _, metric := range h.Spec.Metrics {
			for _, change := range changes {
				if percent := utilizationOf(metric, change); percent != nil {
					notes = append(notes, change.underAutoscaler(h.Name, *percent))
				}
			}
		}
	})
	if err != nil {
		notes = append(notes, "WARNING: an autoscaler that goes by a share of these requests would change the number of pods, "+
			"and none could be read: "+err.Error())
	}
	return notes
}

func utilizationOf(metric autoscalingv2.MetricSpec, change requestChange) *int32 {
	if m := metric.Resource; m != nil && m.Name == change.resource {
		return m.Target.AverageUtilization
	}
	if m := metric.ContainerResource; m != nil && m.Name == change.resource && m.Container == change.container {
		return m.Target.AverageUtilization
	}
	return nil
}

func (c requestChange) underAutoscaler(name string, percent int32) string {
	ratio, effect := c.to.AsApproximateFloat64()/c.from.AsApproximateFloat64(), "fewer pods, and add them later"
	if ratio < 1 {
		effect = "more pods, and add them sooner"
	}
	return fmt.Sprintf("WARNING: the autoscaler %s aims at %d%% of the %s request, which goes from %s to %s in %s, so it will run %s. "+
		"About %.0f%% keeps today's threshold", name, percent, c.resource, &c.from, &c.to, c.container, effect, float64(percent)/ratio)
}
