package demo

import (
	"context"
	"slices"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/test/lab"
)

// startWebhook runs `nodesteward webhook` as with webhook.enabled, and waits until the API server calls it for new pods too.
func startWebhook(ctx context.Context, c *lab.Cluster) error {
	webhook, err := c.StartWebhook(ctx, lab.WebhookOptions{Flags: []string{"--lifespan=auto", "--kubeconfig=" + c.Kubeconfig}})
	if err != nil {
		return err
	}
	_, err = c.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Create(ctx, &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "nodesteward"},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name:         "pods.nodesteward.dev",
			ClientConfig: webhook.ClientConfig("/mutate/pods"),
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}},
			FailurePolicy: new(registrationv1.Ignore), SideEffects: new(registrationv1.SideEffectClassNone),
			AdmissionReviewVersions: []string{"v1"},
		}},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	return webhook.WaitUntil(ctx, "the webhook", func() error {
		pod, err := c.Client.CoreV1().Pods(namespace).Create(ctx, lab.Pod("probe"), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err != nil {
			return err
		}
		tolerates := slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == lifespan.DefaultTaintKey })
		return lab.Want(tolerates, "a new pod gets no toleration")
	})
}
