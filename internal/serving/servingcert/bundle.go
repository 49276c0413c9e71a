package servingcert

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/kube"
)

const fieldManager = "nodesteward"

// configuration is the part that a mutating and a validating webhook configuration have in common.
type configuration struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Webhooks []struct {
		ClientConfig registrationv1.WebhookClientConfig `json:"clientConfig"`
	} `json:"webhooks"`

	kind  string
	patch func(context.Context, []byte) error
}

// appendConfiguration reads a configuration of either kind. The two share their JSON fields, but no Go type.
func appendConfiguration[T, L any](
	ctx context.Context, found []configuration, api kube.Resource[T, L], kind, name string,
) ([]configuration, error) {
	object, err := api.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return found, err
	}
	c := configuration{kind: kind, patch: func(ctx context.Context, body []byte) error {
		_, err := api.Patch(ctx, name, types.JSONPatchType, body, metav1.PatchOptions{FieldManager: fieldManager})
		return err
	}}
	encoded, err := json.Marshal(object)
	err = errors.Join(err, json.Unmarshal(encoded, &c))
	if err != nil {
		return found, err
	}
	return append(found, c), nil
}

// readConfigurations returns the configurations that exist. It is no error if only one of the two does.
func (m *Managed) readConfigurations(ctx context.Context) (found []configuration, err error) {
	mutating := m.WebhookConfigurations.MutatingWebhookConfigurations()
	validating := m.WebhookConfigurations.ValidatingWebhookConfigurations()
	found, mutatingErr := appendConfiguration(ctx, found, mutating, "MutatingWebhookConfiguration", m.Configuration)
	found, validatingErr := appendConfiguration(ctx, found, validating, "ValidatingWebhookConfiguration", m.Configuration)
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
	for i, hook := range c.Webhooks {
		if !bytes.Equal(hook.ClientConfig.CABundle, bundle) {
			path := fmt.Sprintf("/webhooks/%d/clientConfig/caBundle", i)
			patch = append(patch, operation{"add", path, base64.StdEncoding.EncodeToString(bundle)})
		}
	}
	if len(patch) == 0 {
		return nil
	}
	body, err := json.Marshal(append(patch, operation{"replace", "/metadata/resourceVersion", c.Metadata.ResourceVersion}))
	if err == nil {
		err = c.patch(ctx, body)
	}
	if err != nil {
		return fmt.Errorf("set caBundle in the %s: %w", c.kind, err)
	}
	return nil
}
