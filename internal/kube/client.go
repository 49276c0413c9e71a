// Package kube is a typed Kubernetes client for just the API groups that nodesteward uses.
//
// Each of client-go's generated clients links and registers every API group, which costs memory on
// every node. This one uses the generic client that they are built on, with a scheme of its own.
package kube

import (
	"fmt"
	"net/http"

	admitv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// Client reaches each API group over one shared connection.
type Client struct {
	scheme     *runtime.Scheme
	parameters runtime.ParameterCodec

	core, apps, autoscaling, batch, coordination, policy, registration, storage rest.Interface
}

// New returns a client. It makes no request.
func New(cluster *rest.Config) (*Client, error) {
	scheme := runtime.NewScheme()
	c := &Client{scheme: scheme, parameters: runtime.NewParameterCodec(scheme)}
	if err := c.connect(*cluster); err != nil {
		return nil, fmt.Errorf("set up the Kubernetes client: %w", err)
	}
	return c, nil
}

func (c *Client) connect(config rest.Config) error {
	if config.UserAgent == "" {
		config.UserAgent = rest.DefaultKubernetesUserAgent()
	}
	config.NegotiatedSerializer = serializer.NewCodecFactory(c.scheme).WithoutConversion()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return &restartAware{next: next} })
	connection, err := rest.HTTPClientFor(&config)
	if err != nil {
		return err
	}
	for _, each := range []struct {
		client   *rest.Interface
		version  schema.GroupVersion
		register func(*runtime.Scheme) error
	}{
		{&c.core, corev1.SchemeGroupVersion, corev1.AddToScheme},
		{&c.apps, appsv1.SchemeGroupVersion, appsv1.AddToScheme},
		{&c.autoscaling, autoscalingv2.SchemeGroupVersion, autoscalingv2.AddToScheme},
		{&c.batch, batchv1.SchemeGroupVersion, batchv1.AddToScheme},
		{&c.coordination, coordinationv1.SchemeGroupVersion, coordinationv1.AddToScheme},
		{&c.policy, policyv1.SchemeGroupVersion, policyv1.AddToScheme},
		{&c.registration, admitv1.SchemeGroupVersion, admitv1.AddToScheme},
		{&c.storage, storagev1.SchemeGroupVersion, storagev1.AddToScheme},
	} {
		if err := each.register(c.scheme); err != nil {
			return err
		}
		config.GroupVersion, config.APIPath = &each.version, "/apis"
		if each.version.Group == corev1.GroupName {
			config.APIPath = "/api"
		}
		*each.client, err = rest.RESTClientForConfigAndClient(&config, connection)
		if err != nil {
			return err
		}
	}
	return nil
}

// Scheme returns the scheme in which the client's API groups are registered.
func (c *Client) Scheme() *runtime.Scheme { return c.scheme }

// Core returns the core group's REST client, for requests that Resource has no method for.
func (c *Client) Core() rest.Interface { return c.core }
