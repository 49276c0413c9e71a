package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/otherdrain"
)

// errMayNotProbe skips a check rather than failing it, so that a user who may only read can still pass.
var errMayNotProbe = errors.New("needs the right to create pods/eviction in the agents' namespace, for a dry run")

// stampTakers returns the namespace of the agents that surge for other tools, or "" if none does.
func (s *snapshot) stampTakers() string {
	for _, n := range s.nodes {
		if report := departure.ReportIn(n.Annotations); report.TakesStamps {
			return report.Namespace
		}
	}
	return ""
}

// evictionWebhook returns nil unless the cluster has the webhook for other tools' evictions.
func (s *snapshot) evictionWebhook() *webhook {
	if i := slices.IndexFunc(s.webhooks, func(w webhook) bool { return w.Name == otherdrain.WebhookName }); i >= 0 {
		return &s.webhooks[i]
	}
	return nil
}

// probeWebhook sends a dry run along the path of a real eviction. The webhook fails open, so only its warning shows that it ran.
func (s *snapshot) probeWebhook(ctx context.Context, api *kube.Client) error {
	namespace := s.stampTakers()
	if namespace == "" || s.evictionWebhook() == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, discoveryTimeout)
	defer cancel()
	result := api.Core().Post().Namespace(namespace).Resource("pods").Name(otherdrain.ProbePod).SubResource("eviction").
		Param("dryRun", metav1.DryRunAll).WarningHandler(rest.NoWarnings{}).MaxRetries(0).
		Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: otherdrain.ProbePod}}).Do(ctx)
	if s.probeWarnings = result.Warnings(); apierrors.IsForbidden(result.Error()) {
		return errMayNotProbe
	}
	return kube.IgnoreNotFound(result.Error())
}

func silentWebhook(s *snapshot) []Finding {
	const harm = ", so other tools' drains evict pods before their replacements start"
	namespace, hook := s.stampTakers(), s.evictionWebhook()
	answered := func(w net.WarningHeader) bool { return strings.HasSuffix(w.Text, otherdrain.ProbeAnswer) }
	switch {
	case namespace == "" || slices.ContainsFunc(s.probeWarnings, answered):
		return nil
	case hook == nil:
		return []Finding{{
			Severity: Warning, Object: Object{Kind: "Namespace", Name: namespace},
			Problem: "has agents, but the cluster has no eviction webhook" + harm,
			Remedy:  "Set the chart's evictionWebhook.enabled=true.",
		}}
	}
	f := Finding{
		Severity: Warning, Object: hook.configuration, Problem: "did not answer the dry run of an eviction" + harm,
		Remedy: "See that the webhook's pods are ready, and that the API server can reach their port. " +
			"Where it cannot reach pods, set the chart's webhook.hostNetwork=true.",
	}
	isOurs := func(w net.WarningHeader) bool { return strings.HasPrefix(w.Text, "nodesteward: ") }
	if i := slices.IndexFunc(s.probeWarnings, isOurs); i >= 0 {
		f.Problem = fmt.Sprintf("could not check the dry run of an eviction%s (%s)", harm, s.probeWarnings[i].Text)
		f.Remedy = "Give the webhook's service account the chart's roles."
	}
	return []Finding{f}
}

// needlessBudgets finds those that stay closed with every pod healthy, and whose pods the webhook protects anyway.
func needlessBudgets(s *snapshot) []Finding {
	if s.stampTakers() == "" || s.evictionWebhook() == nil {
		return nil
	}
	var found []Finding
	for _, b := range s.budgets {
		status, pods := b.Status, s.guarded(b)
		if len(pods) > 0 && status.ObservedGeneration >= b.Generation && int(status.DesiredHealthy) == s.replicasUnder(b) &&
			s.allSurge(pods) == nil {
			found = append(found, Finding{
				Severity: Warning, Object: objectOf("PodDisruptionBudget", b), pods: pods,
				Problem: "allows no disruption, so Karpenter and cluster-autoscaler never consolidate or " +
					"replace a node with one of its pods",
				Remedy: "Set maxUnavailable: 1, or delete it. The webhook already has each drain start the replacement first.",
			})
		}
	}
	return found
}
