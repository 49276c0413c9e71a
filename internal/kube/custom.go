package kube

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// NodeClaim is the part of Karpenter's resource that is read here.
type NodeClaim struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		TerminationGracePeriod *metav1.Duration `json:"terminationGracePeriod"`
	} `json:"spec"`
}

// NodeClaim reads one. It is not found in a cluster without Karpenter.
func (c *Client) NodeClaim(ctx context.Context, name string) (*NodeClaim, error) {
	return getCustom[NodeClaim](ctx, c, "karpenter.sh/v1", "nodeclaims", "", name)
}

// Rollout is the part of Argo's resource that is read here.
type Rollout struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Strategy struct {
			// Canary is nil for a blue-green Rollout.
			Canary *struct {
				MaxSurge       *intstr.IntOrString `json:"maxSurge"`
				MaxUnavailable *intstr.IntOrString `json:"maxUnavailable"`
			} `json:"canary"`
		} `json:"strategy"`
	} `json:"spec"`
}

// RolloutVersion is the API version of Argo Rollouts.
const RolloutVersion = "argoproj.io/v1alpha1"

// Rollout reads one.
func (c *Client) Rollout(ctx context.Context, namespace, name string) (*Rollout, error) {
	return getCustom[Rollout](ctx, c, RolloutVersion, "rollouts", namespace, name)
}

// getCustom asks for JSON, because a custom resource has no protobuf.
func getCustom[T any](ctx context.Context, c *Client, version, resource, namespace, name string) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	result := c.core.Get().AbsPath("/apis", version).NamespaceIfScoped(namespace, namespace != "").Resource(resource).Name(name).
		SetHeader("Accept", runtime.ContentTypeJSON).Do(ctx)
	object, err := new(T), result.Error()
	if err == nil {
		body, _ := result.Raw() // its error is the one above, with less detail
		err = json.Unmarshal(body, object)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s/%s: %w", resource, name, err)
	}
	return object, nil
}
