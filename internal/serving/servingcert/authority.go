package servingcert

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"k8s.io/client-go/util/retry"

	"github.com/nodesteward/nodesteward/internal/kube"
)

const (
	authorityValidity = 30 * validity
	authorityKeyKey   = "ca.key"
	// clockSlack lets a client whose clock is behind accept a new certificate.
	clockSlack = time.Hour
)

// Authority is for a client that reads its CA file only once, as cluster-autoscaler does. The replicas share one
// lasting CA in a Secret. Each signs and renews a certificate of its own, which it keeps in memory.
type Authority struct {
	Secrets kube.Secrets
	// ConfigMaps is nil if the CA's certificate is not to be published.
	ConfigMaps kube.ConfigMaps
	// Secret holds the CA, ConfigMap gets its certificate, and Host is the name by which the client calls.
	Secret, ConfigMap, Host string
	Log                     *slog.Logger

	current atomic.Pointer[tls.Certificate]
}

// Current returns the certificate to serve, or nil before there is one.
func (a *Authority) Current() *tls.Certificate { return a.current.Load() }

// Sync makes the CA if there is none, renews the certificate if that is due, and publishes the CA. It is not for concurrent use.
func (a *Authority) Sync(ctx context.Context) error {
	return retry.OnError(retry.DefaultRetry, lostRace, func() error {
		secret, err := a.storedAuthority(ctx)
		if err != nil {
			return err
		}
		bundle := secret.Data[bundleKey]
		if !(credentials{bundle: bundle}).trusts(a.Current(), a.Host, time.Now().Add(renewBefore)) {
			if err := a.renew(secret); err != nil {
				return fmt.Errorf("sign a certificate with the authority in Secret %s: %w", a.Secret, err)
			}
		}
		return a.publish(ctx, string(bundle))
	})
}

// storedAuthority never replaces a CA, even a damaged one, because clients would go on trusting only the old one.
func (a *Authority) storedAuthority(ctx context.Context) (*corev1.Secret, error) {
	secret, err := a.Secrets.Get(ctx, a.Secret, metav1.GetOptions{})
	missing := apierrors.IsNotFound(err)
	switch {
	case missing:
		secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: a.Secret}}
	case err != nil:
		return nil, fmt.Errorf("read Secret %s: %w", a.Secret, err)
	case len(secret.Data) > 0:
		return secret, nil
	}
	ca, err := sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "nodesteward authority"}, NotAfter: time.Now().Add(authorityValidity),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
	if err != nil {
		return nil, fmt.Errorf("make a certificate authority: %w", err)
	}
	key, err := keyutil.MarshalPrivateKeyToPEM(ca.PrivateKey)
	if err != nil {
		return nil, err
	}
	secret.Data = map[string][]byte{
		bundleKey:       pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: ca.Leaf.Raw}),
		authorityKeyKey: key,
	}
	return secret, writeSecret(ctx, a.Secrets, secret, missing)
}

func (a *Authority) renew(secret *corev1.Secret) error {
	ca, err := tls.X509KeyPair(secret.Data[bundleKey], secret.Data[authorityKeyKey])
	if err != nil {
		return fmt.Errorf("%s and %s: %w", bundleKey, authorityKeyKey, err)
	}
	template := &x509.Certificate{
		NotAfter: time.Now().Add(validity),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(a.Host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{a.Host}
	}
	pair, err := sign(template, &ca)
	if err != nil {
		return err
	}
	a.current.Store(pair)
	if time.Until(ca.Leaf.NotAfter) < renewBefore {
		return fmt.Errorf("the authority expires on %s: empty the Secret, and then restart its clients",
			ca.Leaf.NotAfter.Format(time.DateOnly))
	}
	return nil
}

// sign gives the template a new key. With no CA, the certificate signs itself.
func sign(template *x509.Certificate, ca *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore = time.Now().Add(-clockSlack)
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

// publish fills a ConfigMap that exists. RBAC cannot limit the right to create one to a name.
func (a *Authority) publish(ctx context.Context, bundle string) error {
	if a.ConfigMaps == nil {
		return nil
	}
	published, err := a.ConfigMaps.Get(ctx, a.ConfigMap, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("read ConfigMap %s: %w", a.ConfigMap, err)
	}
	old := published.Data[bundleKey]
	if old == bundle {
		return nil
	}
	published.Data = map[string]string{bundleKey: bundle}
	if _, err := a.ConfigMaps.Update(ctx, published, metav1.UpdateOptions{FieldManager: fieldManager}); err != nil {
		return fmt.Errorf("write ConfigMap %s: %w", a.ConfigMap, err)
	}
	if old != "" {
		a.Log.Warn("the certificate authority is a new one, so restart the clients that read it only once", "configMap", a.ConfigMap)
	}
	return nil
}
