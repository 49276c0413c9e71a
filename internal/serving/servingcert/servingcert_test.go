package servingcert

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab/kubefake"
)

const host = "webhook.system.svc"

func newAPI() kubefake.Client {
	return kubefake.New(&registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "hooks", ResourceVersion: "1"},
		Webhooks:   []registrationv1.MutatingWebhook{{Name: "a"}, {Name: "b"}},
	})
}

func replica(api kubefake.Client) *Managed {
	return &Managed{
		Secrets: api.Secrets("system"), WebhookConfigurations: api,
		Secret: "tls", Configuration: "hooks", Host: host,
	}
}

func mustSync(t *testing.T, m *Managed) {
	t.Helper()
	if err := m.Sync(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func checkTrusted(t *testing.T, api kubefake.Client, replicas ...*Managed) {
	t.Helper()
	hooks, err := api.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(t.Context(), "hooks", metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	for _, hook := range hooks.Webhooks {
		for i, m := range replicas {
			if !(credentials{bundle: hook.ClientConfig.CABundle}).trusts(m.Current(), host, time.Now()) {
				t.Fatalf("on %s, webhook %s does not trust replica %d", time.Now().Format(time.DateOnly), hook.Name, i)
			}
		}
	}
}

func TestReplicasAreTrustedThroughoutRenewals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newAPI()
		a, b := replica(api), replica(api)
		mustSync(t, a)
		mustSync(t, b)
		serials := map[string]bool{}
		for range 60 {
			time.Sleep(10 * 24 * time.Hour)
			for _, m := range []*Managed{a, b} {
				alreadyPublished := credentials{bundle: m.published}
				mustSync(t, m)
				checkTrusted(t, api, a, b)
				if !alreadyPublished.trusts(m.Current(), host, time.Now()) {
					t.Fatal("a certificate is served in the round that first published it")
				}
				serials[m.Current().Leaf.SerialNumber.String()] = true
			}
		}
		if len(serials) != 3 {
			t.Errorf("served %d certificates in 600 days, want 3", len(serials))
		}
	})
}

func TestADamagedSecretIsReplaced(t *testing.T) {
	api := newAPI()
	m := replica(api)
	mustSync(t, m)
	first := m.Current()
	damaged := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "tls"}, Data: map[string][]byte{corev1.TLSCertKey: []byte("junk")}}
	if _, err := m.Secrets.Update(t.Context(), damaged, metav1.UpdateOptions{}); err != nil {
		t.Fatal(err)
	}
	mustSync(t, m)
	checkTrusted(t, api, m)
	if m.Current().Leaf.Equal(first.Leaf) {
		t.Error("the lost certificate is still served")
	}
}

func TestAMissingConfigurationIsAnError(t *testing.T) {
	m := replica(kubefake.New())
	if err := m.Sync(t.Context()); err == nil || m.Current() == nil {
		t.Errorf("want an error, and a certificate all the same; got %v", err)
	}
}

func TestFilesKeepTheLastGoodPair(t *testing.T) {
	dir := t.TempDir()
	var first, second corev1.Secret
	write := func(secret *corev1.Secret, key string) {
		if err := os.WriteFile(filepath.Join(dir, key), secret.Data[key], 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, secret := range []*corev1.Secret{&first, &second} {
		if err := issue(secret, host); err != nil {
			t.Fatal(err)
		}
	}
	write(&first, corev1.TLSCertKey)
	write(&first, corev1.TLSPrivateKeyKey)
	files, err := LoadFiles(t.Context(), filepath.Join(dir, corev1.TLSCertKey), filepath.Join(dir, corev1.TLSPrivateKeyKey))
	if err != nil {
		t.Fatal(err)
	}
	write(&second, corev1.TLSCertKey)
	if err := files.Sync(t.Context()); err == nil || !files.Current().Leaf.Equal(readCredentials(&first).pair.Leaf) {
		t.Errorf("half replaced: want an error and the first pair; got %v", err)
	}
	write(&second, corev1.TLSPrivateKeyKey)
	if err := files.Sync(t.Context()); err != nil || !files.Current().Leaf.Equal(readCredentials(&second).pair.Leaf) {
		t.Errorf("replaced: want the second pair; got %v", err)
	}
}
