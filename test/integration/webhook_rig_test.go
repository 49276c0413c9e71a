//go:build integration

package integration

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/parts"
)

// webhookRig runs the webhook with the chart's flags, rights and configurations.
// With no Service to go through, the API server calls the first replica by its URL.
type webhookRig struct {
	*scene
	name        string
	manifest    []byte
	ip, address string
	args        []string
}

// webhookReplica is one process.
type webhookReplica struct {
	*lab.Process
	probes string
}

// webhookChart renders the chart for a release that is named after its namespace, and applies its accounts and rights.
func webhookChart(s *scene, namespace string, values ...string) []byte {
	s.t.Helper()
	helm, helmErr := parts.Find(s.ctx, "helm")
	root, rootErr := lab.Root()
	must(s.t, errors.Join(helmErr, rootErr))
	render := exec.CommandContext(s.ctx, helm, "template", namespace, filepath.Join(root, "deploy", "chart"), "--namespace", namespace,
		"--kube-version", "1.34.0", "--set", strings.Join(append(values, "imdsEndpoint=none"), ","))
	var complaint bytes.Buffer
	render.Env, render.Stderr = []string{"HOME=" + s.t.TempDir()}, &complaint
	manifest, err := render.Output()
	if err != nil {
		s.t.Fatalf("helm template: %v\n%s", err, &complaint)
	}
	must(s.t, s.CreateNamespace(s.ctx, namespace))
	must(s.t, s.Apply(s.ctx, bytes.NewReader(manifest), "ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "Secret"))
	return manifest
}

// webhookRendered returns the manifest's object of a kind.
func webhookRendered[T any](s *scene, manifest []byte, kind string) *T {
	s.t.Helper()
	object, err := lab.Rendered[T](manifest, kind)
	must(s.t, err)
	return object
}

// webhookKubeconfig returns the path of a kubeconfig for a service account.
func webhookKubeconfig(s *scene, namespace, account string) string {
	s.t.Helper()
	token, err := s.Client.CoreV1().ServiceAccounts(namespace).CreateToken(s.ctx, account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	must(s.t, err)
	path := filepath.Join(s.t.TempDir(), "kubeconfig")
	must(s.t, s.WriteKubeconfig(path, token.Status.Token))
	return path
}

// webhookInstall installs all but the pods. It affects every pod of the cluster until the test ends.
func webhookInstall(s *scene, namespace string, values ...string) *webhookRig {
	s.t.Helper()
	r := &webhookRig{scene: s, ip: lab.LoopbackIP()}
	r.manifest = webhookChart(s, namespace, append(values, "webhook.enabled=true")...)
	must(s.t, s.Apply(s.ctx, bytes.NewReader(r.manifest), "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"))
	r.address = r.freeAddress()
	deployment := webhookRendered[appsv1.Deployment](s, r.manifest, "Deployment")
	r.name = deployment.Name
	r.args = append(deployment.Spec.Template.Spec.Containers[0].Args, "--tls-host="+r.ip, "--sync-interval=500ms", "--shutdown-delay=0s",
		"--kubeconfig="+webhookKubeconfig(s, namespace, deployment.Spec.Template.Spec.ServiceAccountName))

	byURL := func(client *registrationv1.WebhookClientConfig) {
		*client = registrationv1.WebhookClientConfig{URL: new("https://" + r.address + *client.Service.Path)}
	}
	mutating := webhookRendered[registrationv1.MutatingWebhookConfiguration](s, r.manifest, "MutatingWebhookConfiguration")
	for i := range mutating.Webhooks {
		byURL(&mutating.Webhooks[i].ClientConfig)
	}
	validating := webhookRendered[registrationv1.ValidatingWebhookConfiguration](s, r.manifest, "ValidatingWebhookConfiguration")
	for i := range validating.Webhooks {
		byURL(&validating.Webhooks[i].ClientConfig)
	}

	api := s.Client.AdmissionregistrationV1()
	_, mutatingErr := api.MutatingWebhookConfigurations().Create(s.ctx, mutating, metav1.CreateOptions{})
	_, validatingErr := api.ValidatingWebhookConfigurations().Create(s.ctx, validating, metav1.CreateOptions{})
	must(s.t, errors.Join(mutatingErr, validatingErr))
	s.t.Cleanup(func() {
		ctx := context.WithoutCancel(s.ctx)
		must(s.t, errors.Join(
			api.MutatingWebhookConfigurations().Delete(ctx, r.name, metav1.DeleteOptions{}),
			api.ValidatingWebhookConfigurations().Delete(ctx, r.name, metav1.DeleteOptions{}),
		))
	})
	return r
}

func (r *webhookRig) freeAddress() string {
	address, err := lab.FreeAddress(r.ip)
	must(r.t, err)
	return address
}

// launch starts a replica, and waits for nothing.
func (r *webhookRig) launch(address string, flags ...string) webhookReplica {
	r.t.Helper()
	dir, probes := r.t.TempDir(), r.freeAddress()
	cmd, err := lab.Command(dir, slices.Concat(r.args, []string{"--listen=" + address, "--metrics-listen=" + probes}, flags)...)
	must(r.t, err)
	process, err := r.StartProcess(cmd, filepath.Join(dir, "log"))
	must(r.t, err)
	r.t.Cleanup(func() {
		process.Kill()
		if r.t.Failed() {
			r.t.Logf("the webhook's log ends:\n%s", lab.Tail(process.Logs(), 30))
		}
	})
	return webhookReplica{Process: process, probes: "http://" + probes}
}

// start starts the first replica, and waits until the API server's calls reach it.
func (r *webhookRig) start(flags ...string) webhookReplica {
	r.t.Helper()
	replica := r.launch(r.address, flags...)
	r.waitServing(replica)
	return replica
}

func (r *webhookRig) waitServing(replica webhookReplica) {
	r.t.Helper()
	must(r.t, replica.WaitUntil(r.ctx, "the webhook to patch pods", func() error {
		code, _, err := lab.Get(r.ctx, replica.probes+"/readyz")
		return errors.Join(err, lab.Want(code == http.StatusOK, "/readyz is %d", code), r.patchesPods())
	}))
}

func (r *webhookRig) patchesPods() error {
	pod, err := r.try(lab.Pod("probe"))
	if err != nil {
		return err
	}
	return lab.Want(slices.Contains(pod.Spec.Tolerations, lifespan.DefaultPolicy().AnyValue()), "a new pod has %v", pod.Spec.Tolerations)
}

// try sends a pod through admission, and stores nothing.
func (r *webhookRig) try(pod *corev1.Pod) (*corev1.Pod, error) {
	return r.Client.CoreV1().Pods(r.namespace).Create(r.ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}
