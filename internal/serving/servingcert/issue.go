package servingcert

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"
)

const (
	validity = 365 * 24 * time.Hour
	// renewBefore leaves months in which to notice that renewal fails.
	renewBefore = validity / 3
	bundleKey   = corev1.ServiceAccountRootCAKey
)

// credentials is the content of the Secret.
type credentials struct {
	pair *tls.Certificate
	// bundle holds the CA certificates of pair and of the previous pair.
	bundle []byte
}

// readCredentials leaves pair nil if the Secret is empty or damaged.
func readCredentials(secret *corev1.Secret) credentials {
	found := credentials{bundle: secret.Data[bundleKey]}
	if pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey]); err == nil {
		found.pair = &pair
	}
	return found
}

// trusts reports whether a client with this bundle accepts pair for host at that time.
func (c credentials) trusts(pair *tls.Certificate, host string, at time.Time) bool {
	roots := x509.NewCertPool()
	if pair == nil || !roots.AppendCertsFromPEM(c.bundle) {
		return false
	}
	_, err := pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host, CurrentTime: at})
	return err == nil
}

// issue puts a new pair in the Secret. Each pair has a CA of its own, whose key is never stored.
func issue(secret *corev1.Secret, host string) error {
	chain, key, err := cert.GenerateSelfSignedCertKeyWithOptions(cert.SelfSignedCertKeyOptions{Host: host, MaxAge: validity})
	if err != nil {
		return fmt.Errorf("make a certificate for %s: %w", host, err)
	}
	previous := readCredentials(secret).pair
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey] = chain, key
	secret.Data[bundleKey] = append(caOf(readCredentials(secret).pair), caOf(previous)...)
	return nil
}

func caOf(pair *tls.Certificate) []byte {
	if pair == nil {
		return nil
	}
	return pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: pair.Certificate[len(pair.Certificate)-1]})
}
