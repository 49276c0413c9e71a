package servingcert

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const fieldManager = "nodesteward"

// configuration is a mutating or a validating webhook configuration, as far as trust goes.
type configuration struct {
	kind            string
	resourceVersion string
	// bundles holds each webhook's caBundle, in order.
	bundles [][]byte
	patch   func(context.Context, []byte) error
}

// readConfigurations returns those that exist. One of the two is enough.
func (m *Managed) readConfigurations(ctx context.Context) (found []configuration, err error) {
	options := metav1.PatchOptions{FieldManager: fieldManager}

	mutators := m.Registrations.MutatingWebhookConfigurations()
	mutating, mutatingErr := mutators.Get(ctx, m.Configuration, metav1.GetOptions{})
	if mutatingErr == nil {
		c := configuration{kind: "MutatingWebhookConfiguration", resourceVersion: mutating.ResourceVersion}
		for _, hook := range mutating.Webhooks {
			c.bundles = append(c.bundles, hook.ClientConfig.CABundle)
		}
		c.patch = func(ctx context.Context, body []byte) error {
			_, err := mutators.Patch(ctx, m.Configuration, types.JSONPatchType, body, options)
			return err
		}
		found = append(found, c)
	}

	validators := m.Registrations.ValidatingWebhookConfigurations()
	validating, validatingErr := validators.Get(ctx, m.Configuration, metav1.GetOptions{})
	if validatingErr == nil {
		c := configuration{kind: "ValidatingWebhookConfiguration", resourceVersion: validating.ResourceVersion}
		for _, hook := range validating.Webhooks {
			c.bundles = append(c.bundles, hook.ClientConfig.CABundle)
		}
		c.patch = func(ctx context.Context, body []byte) error {
			_, err := validators.Patch(ctx, m.Configuration, types.JSONPatchType, body, options)
			return err
		}
		found = append(found, c)
	}

	for _, cause := range []error{mutatingErr, validatingErr} {
		if cause != nil && (len(found) == 0 || !apierrors.IsNotFound(cause)) {
			err = errors.Join(err, fmt.Errorf("read a webhook configuration: %w", cause))
		}
	}
	return found, err
}

// publish sets every caBundle that differs, and fails with a conflict if the configuration has changed since it was read.
func (c configuration) publish(ctx context.Context, bundle []byte) error {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value string `json:"value"`
	}
	var patch []operation
	for i, has := range c.bundles {
		if !bytes.Equal(has, bundle) {
			patch = append(patch, operation{"add", fmt.Sprintf("/webhooks/%d/clientConfig/caBundle", i), base64.StdEncoding.EncodeToString(bundle)})
		}
	}
	if len(patch) == 0 {
		return nil
	}
	body, err := json.Marshal(append(patch, operation{"replace", "/metadata/resourceVersion", c.resourceVersion}))
	if err == nil {
		err = c.patch(ctx, body)
	}
	if err != nil {
		return fmt.Errorf("set caBundle in the %s: %w", c.kind, err)
	}
	return nil
}
