package cli

import (
	"context"
	"fmt"
	"path"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
)

// DefaultNamespace is where the agents are taken to run if none has said.
const DefaultNamespace = "nodesteward"

// AgentNamespaceHelp is for a command that reads what the agents keep.
const AgentNamespaceHelp = "namespace of the agents' pods and Leases (default: as the agents report on their Nodes)"

// Fits is NodeIs for a Node.
func Fits(given string, n *corev1.Node) bool {
	return NodeIs(given, n.Name, path.Base(n.Spec.ProviderID))
}

// FindNode returns the whole name of the Node that a person has named. It lists the Nodes only if none has just that name.
func FindNode(ctx context.Context, nodes kube.Nodes, text string) (string, error) {
	given, err := ParseNode(text)
	if err != nil {
		return "", err
	}
	limited, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	if _, err := nodes.Get(limited, given, metav1.GetOptions{}); err == nil {
		return given, nil
	} else if !apierrors.IsNotFound(err) {
		return "", fmt.Errorf("read Node %s: %w", given, err)
	}
	var fitting []string
	err = kube.Each(ctx, nodes.List, metav1.ListOptions{}, func(n *corev1.Node) {
		if Fits(given, n) {
			fitting = append(fitting, n.Name)
		}
	})
	if err != nil && !apierrors.IsForbidden(err) {
		return "", fmt.Errorf("list nodes: %w", err)
	}
	return OneNode(given, fitting)
}

// AgentNamespaces is where the agents run. Anyone may create a Lease or a pod with their labels elsewhere, so only these count.
type AgentNamespaces []string

// Add adds the one that a Node's agent reports. No tenant can write that.
func (a *AgentNamespaces) Add(n *corev1.Node) {
	if namespace := departure.ReportIn(n.Annotations).Namespace; namespace != "" && !slices.Contains(*a, namespace) {
		*a = append(*a, namespace)
	}
}

// FindAgents returns the chosen namespace, or else those that the first page of Nodes with a report has.
func FindAgents(ctx context.Context, nodes kube.Nodes, chosen string) (AgentNamespaces, error) {
	if chosen != "" {
		return AgentNamespaces{chosen}, nil
	}
	found, err := reported(ctx, nodes, func(found AgentNamespaces) bool { return len(found) > 0 })
	if err != nil {
		return nil, fmt.Errorf("list nodes, to find the agents' namespace (or pass --agent-namespace): %w", err)
	}
	if len(found) == 0 {
		return AgentNamespaces{DefaultNamespace}, nil
	}
	return found, nil
}

// CheckAgentsIn refuses a namespace if all agents are known to run elsewhere. People pass a workload's by habit.
func CheckAgentsIn(ctx context.Context, nodes kube.Nodes, chosen string) error {
	if chosen == "" {
		return nil
	}
	found, err := reported(ctx, nodes, func(found AgentNamespaces) bool { return slices.Contains(found, chosen) })
	if err == nil && len(found) > 0 && !slices.Contains(found, chosen) {
		return fmt.Errorf("--namespace names the agents' namespace, which is %s and not %s; leave the flag out", found[0], chosen)
	}
	return nil
}

func reported(ctx context.Context, nodes kube.Nodes, enough func(AgentNamespaces) bool) (found AgentNamespaces, _ error) {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	for options := (metav1.ListOptions{Limit: 500}); ; {
		page, err := nodes.List(ctx, options)
		if err != nil {
			return nil, err
		}
		for i := range page.Items {
			found.Add(&page.Items[i])
		}
		if enough(found) || page.Continue == "" {
			return found, nil
		}
		options.Continue = page.Continue
	}
}

// Scope is the namespace to list in, which is all of them if there are several.
func (a AgentNamespaces) Scope() string {
	if len(a) == 1 {
		return a[0]
	}
	return metav1.NamespaceAll
}

// Leases lists only those of these namespaces.
func (a AgentNamespaces) Leases(in func(namespace string) kube.Leases) kube.Leases {
	return agentLeases{in(a.Scope()), a}
}

type agentLeases struct {
	kube.Leases
	namespaces AgentNamespaces
}

func (a agentLeases) List(ctx context.Context, options metav1.ListOptions) (*coordinationv1.LeaseList, error) {
	list, err := a.Leases.List(ctx, options)
	if err == nil {
		list.Items = slices.DeleteFunc(list.Items, func(l coordinationv1.Lease) bool { return !slices.Contains(a.namespaces, l.Namespace) })
	}
	return list, err
}
