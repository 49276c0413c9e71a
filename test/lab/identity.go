package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

// AgentNamespace and agentAccount are those of deploy/nodesteward.yaml.
const (
	AgentNamespace = "nodesteward"
	agentAccount   = "nodesteward"
)

const credentialLabel = "lab.nodesteward.dev/credential"

// applyAgentRules installs the shipped accounts, RBAC and admission policies, and no workload.
func (c *Cluster) applyAgentRules() error {
	manifest, err := shippedManifest()
	if err != nil {
		return err
	}
	return c.Apply(c.ctx, bytes.NewReader(manifest), "Namespace", "ServiceAccount", "ClusterRole", "ClusterRoleBinding",
		"Role", "RoleBinding", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding", "PriorityLevelConfiguration", "FlowSchema")
}

// Apply creates the objects of a YAML stream that are of the given kinds, unless they exist.
func (c *Cluster) Apply(ctx context.Context, manifest io.Reader, kinds ...string) error {
	client, err := dynamic.NewForConfig(c.Config)
	if err != nil {
		return err
	}
	decoder := yaml.NewYAMLToJSONDecoder(manifest)
	for {
		var object unstructured.Unstructured
		if err := decoder.Decode(&object.Object); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read the manifest: %w", err)
		}
		if !slices.Contains(kinds, object.GetKind()) {
			continue
		}
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		_, err := client.Resource(resource).Namespace(object.GetNamespace()).Create(ctx, &object, metav1.CreateOptions{})
		if ignoreExists(err) != nil {
			return fmt.Errorf("create %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
}

// AgentToken returns a token of the shipped service account that carries the node's name.
// Its rights in AgentNamespace are granted in the given namespace too.
func (n *Node) AgentToken(ctx context.Context, namespace string) (string, error) {
	c := n.cluster
	if err := c.installAgent(); err != nil {
		return "", err
	}
	if err := c.copyAgentRole(ctx, namespace); err != nil {
		return "", err
	}
	pod, err := n.createCredentialPod(ctx)
	if err != nil {
		return "", err
	}
	request, err := c.Client.CoreV1().ServiceAccounts(AgentNamespace).CreateToken(ctx, agentAccount, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{
			BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return request.Status.Token, nil
}

// createCredentialPod makes the pod that a token is bound to. A drain passes it by as a daemon's pod.
// As on a real node, the token dies when this pod is collected, about a minute after its Node is deleted.
func (n *Node) createCredentialPod(ctx context.Context) (*corev1.Pod, error) {
	pod := Pod("credential-"+RandomSuffix(), OnNode(n), TolerateAll(),
		Label(credentialLabel, "true"), Label("nodesteward.dev/skip-webhook", "true"))
	pod.Spec.ServiceAccountName = agentAccount
	// No controller knows this API group, so none adopts or collects the pod.
	pod.OwnerReferences = []metav1.OwnerReference{{
		APIVersion: "lab.nodesteward.dev/v1", Kind: "DaemonSet", Name: "credential", UID: "credential", Controller: new(true),
	}}
	pods := n.cluster.Client.CoreV1().Pods(AgentNamespace)
	// Admission may not have seen a new service account yet.
	err := Wait(ctx, Patience, "a pod to bind the token to", func() error {
		_, err := pods.Create(ctx, pod, metav1.CreateOptions{})
		return ignoreExists(err)
	})
	if err != nil {
		return nil, err
	}
	return pods.Patch(ctx, pod.Name, types.MergePatchType, []byte(`{"status":{"phase":"Succeeded"}}`), metav1.PatchOptions{}, "status")
}

// RevokeToken deletes the pods that the node's tokens are bound to, and waits until the API server refuses the agent's.
func (a *Agent) RevokeToken(ctx context.Context) error {
	err := a.Node.cluster.Client.CoreV1().Pods(AgentNamespace).DeleteCollection(ctx, metav1.DeleteOptions{},
		metav1.ListOptions{LabelSelector: credentialLabel, FieldSelector: "spec.nodeName=" + a.Node.Name})
	if err != nil {
		return err
	}
	config, err := clientcmd.BuildConfigFromFlags("", a.Kubeconfig())
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	return Wait(ctx, Patience, "the token to be refused", func() error {
		_, err := client.CoreV1().Nodes().Get(ctx, a.Node.Name, metav1.GetOptions{})
		return Want(apierrors.IsUnauthorized(err), "a read gives the error %v", err)
	})
}

func isCredentialPod(pod *corev1.Pod) bool { return pod.Labels[credentialLabel] != "" }

func (c *Cluster) copyAgentRole(ctx context.Context, namespace string) error {
	rbac := c.Client.RbacV1()
	role, err1 := rbac.Roles(AgentNamespace).Get(ctx, agentAccount, metav1.GetOptions{})
	binding, err2 := rbac.RoleBindings(AgentNamespace).Get(ctx, agentAccount, metav1.GetOptions{})
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	role.ObjectMeta, binding.ObjectMeta = metav1.ObjectMeta{Name: agentAccount}, metav1.ObjectMeta{Name: agentAccount}
	_, err1 = rbac.Roles(namespace).Create(ctx, role, metav1.CreateOptions{})
	_, err2 = rbac.RoleBindings(namespace).Create(ctx, binding, metav1.CreateOptions{})
	return errors.Join(ignoreExists(err1), ignoreExists(err2))
}
