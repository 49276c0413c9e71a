//go:build integration

package integration

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
)

// protect gives the node an agent, and the scene's namespace the webhook of the default install. Both get the flags.
func (s *scene) protect(node *lab.Node, flags ...string) (*lab.Agent, *lab.Webhook) {
	s.t.Helper()
	agent := s.agent(node, flags...)
	must(s.t, agent.WaitReported(s.ctx))
	return agent, s.evictionWebhook(flags...)
}

func (s *scene) evictionWebhook(flags ...string) *lab.Webhook {
	s.t.Helper()
	webhook, err := s.StartWebhook(s.ctx, lab.WebhookOptions{Namespace: s.namespace, Flags: flags})
	must(s.t, err)
	s.t.Cleanup(func() {
		if s.t.Failed() {
			s.t.Logf("the webhook's log ends:\n%s", lab.Tail(webhook.Logs(), 15))
		}
		must(s.t, webhook.Remove(context.WithoutCancel(s.ctx)))
	})
	return webhook
}

func (s *scene) kubectlDrain(node *lab.Node, flags ...string) *lab.Process {
	s.t.Helper()
	kubectl, err := node.KubectlDrain(s.ctx, flags...)
	must(s.t, err)
	return kubectl
}

func (s *scene) waitDrained(kubectl *lab.Process) {
	s.t.Helper()
	s.eventually("kubectl drain to end", func() error { return lab.Want(!kubectl.Running(), "it says:\n%s", lab.Tail(kubectl.Logs(), 6)) })
	if kubectl.ExitCode() != 0 {
		s.t.Fatalf("kubectl drain failed:\n%s", kubectl.Logs())
	}
}

func (s *scene) cordon(node *lab.Node, on bool) {
	s.t.Helper()
	must(s.t, node.Update(s.ctx, func(n *corev1.Node) { n.Spec.Unschedulable = on }))
}

func (s *scene) taint(node *lab.Node, key string, on bool) {
	s.t.Helper()
	must(s.t, node.Update(s.ctx, func(n *corev1.Node) {
		if n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key }); on {
			n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
		}
	}))
}

// isPutOff asks once for the eviction of the app's first pod on the node, and reports whether the webhook refused it.
func (s *scene) isPutOff(node *lab.Node, app string) bool {
	s.t.Helper()
	_, err := s.Evict(s.ctx, s.namespace, node.Run(app).Pod.Name, metav1.DeleteOptions{})
	if _, hasDelay := apierrors.SuggestsClientDelay(err); apierrors.IsTooManyRequests(err) && containsAll(err.Error(), "replacement") && !hasDelay {
		return true
	}
	must(s.t, err)
	return false
}
