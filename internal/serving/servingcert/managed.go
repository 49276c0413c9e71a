package servingcert

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/nodesteward/nodesteward/internal/kube"
)

// WebhookConfigurations are the webhook configurations, whose caBundle tells the API server which certificate to trust.
type WebhookConfigurations interface {
	MutatingWebhookConfigurations() kube.MutatingWebhookConfigurations
	ValidatingWebhookConfigurations() kube.ValidatingWebhookConfigurations
}

// Managed makes and renews its own certificate. Replicas need no leader: every write carries
// the resourceVersion that was read, so one replica wins and the others use what it wrote.
type Managed struct {
	Secrets               kube.Secrets
	WebhookConfigurations WebhookConfigurations
	// Secret holds the pair. Configuration names the mutating and the validating
	// webhook configuration, and Host is the name by which the API server calls.
	Secret, Configuration, Host string

	current atomic.Pointer[tls.Certificate]
	// published is the bundle that the last Sync left in the configurations.
	published []byte
}

// Current returns the certificate to serve, or nil before there is one.
func (m *Managed) Current() *tls.Certificate { return m.current.Load() }

// Sync renews the Secret if that is due, and makes the API server trust it. It is not for concurrent use.
func (m *Managed) Sync(ctx context.Context) error {
	return retry.OnError(retry.DefaultRetry, lostRace, func() error { return m.sync(ctx) })
}

func (m *Managed) sync(ctx context.Context) error {
	// Read the configurations before the Secret. If another replica renews the Secret after that,
	// this replica's patch gets a conflict and cannot overwrite the newer bundle.
	configurations, err := m.readConfigurations(ctx)
	stored, secretErr := m.freshCredentials(ctx)
	if secretErr != nil {
		return secretErr
	}
	for _, c := range configurations {
		err = errors.Join(err, c.publish(ctx, stored.bundle))
	}

	// API servers take a moment to see a new bundle, so a pair that still works is kept for one more round.
	if bytes.Equal(m.published, stored.bundle) || !stored.trusts(m.Current(), m.Host, time.Now()) {
		m.current.Store(stored.pair)
	}
	if err == nil {
		m.published = stored.bundle
	}
	return err
}

func (m *Managed) freshCredentials(ctx context.Context) (credentials, error) {
	secret, err := m.Secrets.Get(ctx, m.Secret, metav1.GetOptions{})
	missing := apierrors.IsNotFound(err)
	if missing {
		secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: m.Secret}}
	} else if err != nil {
		return credentials{}, fmt.Errorf("read Secret %s: %w", m.Secret, err)
	}
	if stored := readCredentials(secret); stored.trusts(stored.pair, m.Host, time.Now().Add(renewBefore)) {
		return stored, nil
	}
	if err := issue(secret, m.Host); err != nil {
		return credentials{}, err
	}
	return readCredentials(secret), writeSecret(ctx, m.Secrets, secret, missing)
}

func writeSecret(ctx context.Context, secrets kube.Secrets, secret *corev1.Secret, create bool) (err error) {
	if create {
		_, err = secrets.Create(ctx, secret, metav1.CreateOptions{FieldManager: fieldManager})
	} else {
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{FieldManager: fieldManager})
	}
	if err != nil {
		return fmt.Errorf("write Secret %s: %w", secret.Name, err)
	}
	return nil
}

func lostRace(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
