package lab

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/util/cert"

	"github.com/nodesteward/nodesteward/internal/otherdrain"
)

// WebhookOptions adjusts a webhook. The zero value is that of the default install.
type WebhookOptions struct {
	// Namespace, if set, is the only one whose evictions it sees.
	Namespace string
	// Flags come after the manifest's, so they win.
	Flags []string
	// Binary is the path of another build to run than the lab's own.
	Binary string
}

// Webhook is one replica of `nodesteward webhook`, with the arguments, account, policy and configuration of the shipped manifest.
// With no Service to go through, the API server calls it by its URL.
type Webhook struct {
	*Process
	// Name is that of its configuration, and Metrics the URL of its metrics.
	Name, Metrics string

	cluster     *Cluster
	address     string
	certificate []byte
	start       func() error
}

// StartWebhook waits until the API server's calls reach it.
func (c *Cluster) StartWebhook(ctx context.Context, options WebhookOptions) (*Webhook, error) {
	manifest, err := shippedManifest()
	if err := errors.Join(err, c.installAgent()); err != nil {
		return nil, err
	}
	deployment, err1 := Rendered[appsv1.Deployment](manifest, "Deployment")
	configuration, err2 := Rendered[registrationv1.ValidatingWebhookConfiguration](manifest, "ValidatingWebhookConfiguration")
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	w := &Webhook{cluster: c, Name: configuration.Name + "-" + RandomSuffix()}
	if err := w.launch(ctx, &deployment.Spec.Template.Spec, options); err != nil {
		return nil, err
	}
	configuration.Name = w.Name
	for i := range configuration.Webhooks {
		hook := &configuration.Webhooks[i]
		hook.ClientConfig = w.ClientConfig(*hook.ClientConfig.Service.Path)
		if options.Namespace != "" {
			hook.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: options.Namespace}}
		}
	}
	if _, err := c.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(ctx, configuration, metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	return w, w.WaitUntil(ctx, "the webhook to answer", func() error { return c.ProbeWebhook(ctx, cmp.Or(options.Namespace, AgentNamespace)) })
}

func (w *Webhook) launch(ctx context.Context, pod *corev1.PodSpec, options WebhookOptions) error {
	c, ip := w.cluster, LoopbackIP()
	address, err1 := FreeAddress(ip)
	metrics, err2 := FreeAddress(LoopbackIP())
	certificate, key, err3 := cert.GenerateSelfSignedCertKey(ip, nil, nil)
	token, err4 := c.Client.CoreV1().ServiceAccounts(AgentNamespace).CreateToken(ctx, pod.ServiceAccountName, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return err
	}
	w.address, w.Metrics, w.certificate = address, "http://"+metrics+"/metrics", certificate
	file := filepath.Join(c.Dir, w.Name)
	if err := errors.Join(os.WriteFile(file+".crt", certificate, 0o600), os.WriteFile(file+".key", key, 0o600),
		c.WriteKubeconfig(file+".kubeconfig", token.Status.Token)); err != nil {
		return err
	}
	w.start = func() error {
		cmd, err := Command(c.Dir, slices.Concat(pod.Containers[0].Args, []string{
			"--kubeconfig=" + file + ".kubeconfig", "--listen=" + address, "--metrics-listen=" + metrics,
			"--tls-secret=", "--tls-cert-file=" + file + ".crt", "--tls-key-file=" + file + ".key",
		}, options.Flags)...)
		if err != nil {
			return err
		}
		cmd.Path = cmp.Or(options.Binary, cmd.Path)
		w.Process, err = c.StartProcess(cmd, file+".log")
		return err
	}
	return w.start()
}

// Restart is kill -9, and a new process at the same address.
func (w *Webhook) Restart() error {
	w.Kill()
	return w.start()
}

// ClientConfig leads the API server to one of its routes.
func (w *Webhook) ClientConfig(path string) registrationv1.WebhookClientConfig {
	return registrationv1.WebhookClientConfig{URL: new("https://" + w.address + path), CABundle: w.certificate}
}

// Remove ends the process, and deletes its configuration.
func (w *Webhook) Remove(ctx context.Context) error {
	w.Kill()
	return ignoreGone(w.cluster.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Delete(ctx, w.Name, metav1.DeleteOptions{}))
}

// ProbeWebhook is nil if a webhook answers for the evictions of a namespace.
func (c *Cluster) ProbeWebhook(ctx context.Context, namespace string) error {
	warnings, err := c.Evict(ctx, namespace, otherdrain.ProbePod, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
	answered := slices.ContainsFunc(warnings, func(w net.WarningHeader) bool { return strings.Contains(w.Text, otherdrain.ProbeAnswer) })
	return Want(answered, "a dry run gives %v and the warnings %v", err, warnings)
}

// Evict asks once, as an administrator.
func (c *Cluster) Evict(ctx context.Context, namespace, name string, options metav1.DeleteOptions) ([]net.WarningHeader, error) {
	result := c.Client.CoreV1().RESTClient().Post().Namespace(namespace).Resource("pods").Name(name).SubResource("eviction").MaxRetries(0).
		Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, DeleteOptions: &options}).Do(ctx)
	return result.Warnings(), result.Error()
}
