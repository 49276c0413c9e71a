package webhook

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/singleflight"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/otherdrain"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/surge"
)

const (
	// holdTimeout is for all the calls of one review. It is just under the chart's timeoutSeconds.
	holdTimeout = 9 * time.Second
	holdRetry   = 500 * time.Millisecond
)

// reviewOtherDrain puts off another tool's eviction of a pod until the pod's replacement is available.
func (w *Webhook) reviewOtherDrain(ctx context.Context, review *admissionv1.AdmissionRequest) (decision, error) {
	var asked policyv1.Eviction
	if err := decode(review, "Eviction", &asked); err != nil {
		return decision{}, err
	}
	options := cmp.Or(asked.DeleteOptions, &metav1.DeleteOptions{})
	// kubectl drain --dry-run=server says so only in the options.
	dryRun := ptr.Deref(review.DryRun, false) || len(options.DryRun) > 0
	if dryRun && review.Name != otherdrain.ProbePod || review.UserInfo.Username == w.config.AgentUser {
		return decision{}, nil
	}

	ctx, cancel := context.WithTimeout(ctx, holdTimeout)
	defer cancel()
	if dryRun {
		if _, err := w.api.Pods(review.Namespace).Get(ctx, review.Name, metav1.GetOptions{}); kube.IgnoreNotFound(err) != nil {
			return decision{}, fmt.Errorf("read a pod: %w", err)
		}
		return decision{warning: otherdrain.ProbeAnswer}, nil
	}
	// An API server that has just started admits an administrator's eviction, and refuses the webhook until its caches are full.
	var why string
	err := retry.Every(holdRetry).Do(ctx, func(ctx context.Context) (err error) {
		why, err = w.holds.Check(ctx, review.Namespace, review.Name, review.UserInfo.Username, options)
		return err
	})
	if why == "" {
		return decision{}, err
	}
	// Every evictor tries again after a 429. With a retry time, client-go would do so unseen by its caller.
	return deny(http.StatusTooManyRequests, why), nil
}

// HoldsAPI is what Holds reads and stamps.
type HoldsAPI interface {
	Nodes() kube.Nodes
	Pods(namespace string) kube.Pods
}

// Holds judges the evictions of other tools. All its state is on the pods, and the node's agent alone decides on a surge.
type Holds struct {
	API HoldsAPI
	// Longest is the agents' --surge-timeout.
	Longest time.Duration

	// nodeReads shares one read of a Node among the evictions that a drain sends at once.
	nodeReads singleflight.Group
}

// Check returns why an eviction has to wait, or "".
func (h *Holds) Check(ctx context.Context, namespace, name, user string, options *metav1.DeleteOptions) (why string, err error) {
	pods := h.API.Pods(namespace)
	pod, err := pods.Get(ctx, name, metav1.GetOptions{})
	if kube.IgnoreNotFound(err) != nil {
		return "", fmt.Errorf("read pod %s/%s: %w", namespace, name, err)
	}
	if err != nil || namesOtherPod(options, pod) || surge.CheckPod(pod) != nil {
		return "", nil
	}
	if surge.IsMarked(pod) {
		return h.checkMark(pod), nil
	}

	n, err := h.readNode(ctx, pod.Spec.NodeName)
	if kube.IgnoreNotFound(err) != nil {
		return "", fmt.Errorf("read Node %s: %w", pod.Spec.NodeName, err)
	}
	if err != nil || !departure.ReportIn(n.Annotations).TakesStamps {
		return "", nil
	}
	stamp, isNew := otherdrain.StampFor(n, pod, h.Longest, time.Now())
	if isNew {
		stamp.By = user
		if grace := options.GracePeriodSeconds; grace != nil {
			stamp.GraceSeconds = max(*grace, 1) // the agent never removes a pod that its kubelet has not stopped
		}
		if err := stamp.Write(ctx, pods, pod); err != nil {
			return "", fmt.Errorf("stamp pod %s/%s: %w", namespace, name, err)
		}
	} else if stamp == nil || time.Since(stamp.At) >= otherdrain.AnswerTime {
		return "", nil
	}
	return "nodesteward starts the pod's replacement first", nil
}

// checkMark does not trust a time that no agent would have set. Whoever may patch a pod can write its mark.
func (h *Holds) checkMark(pod *corev1.Pod) string {
	left := time.Until(departure.ReadHold(pod.Annotations).Until)
	if left <= 0 || left > h.Longest+otherdrain.MaxSkew {
		return ""
	}
	return fmt.Sprintf("nodesteward waits for the pod's replacement, for at most %s more", left.Round(time.Second))
}

func (h *Holds) readNode(ctx context.Context, name string) (*corev1.Node, error) {
	n, err, _ := h.nodeReads.Do(name, func() (any, error) {
		// The other reviews still need the answer if this one's caller hangs up.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), holdTimeout)
		defer cancel()
		return h.API.Nodes().Get(ctx, name, metav1.GetOptions{})
	})
	if err != nil {
		return nil, err
	}
	return n.(*corev1.Node), nil
}
