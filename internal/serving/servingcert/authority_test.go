package servingcert

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab/kubefake"
)

func authorityAPI(secret map[string][]byte) kubefake.Client {
	return kubefake.New(
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: "tls"}, Data: secret},
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "client", Name: "ca"}})
}

func authority(api kubefake.Client) *Authority {
	return &Authority{
		Secrets: api.Secrets("system"), ConfigMaps: api.CoreV1().ConfigMaps("client"),
		Secret: "tls", ConfigMap: "ca", Host: host, Log: slog.New(slog.DiscardHandler),
	}
}

// syncAndRead returns what a client that starts now would trust.
func syncAndRead(t *testing.T, a *Authority) credentials {
	t.Helper()
	if err := a.Sync(t.Context()); err != nil {
		t.Fatal(err)
	}
	published, err := a.ConfigMaps.Get(t.Context(), "ca", metav1.GetOptions{})
	if err != nil || len(published.Data) != 1 {
		t.Fatalf("the ConfigMap is %v: %v", published, err)
	}
	return credentials{bundle: []byte(published.Data[bundleKey])}
}

func TestAClientThatReadsTheAuthorityOnceTrustsItForDecades(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := authorityAPI(nil)
		lasting := authority(api)
		client, serials := syncAndRead(t, lasting), map[string]bool{}
		for range 20 * 4 {
			time.Sleep(validity / 4)
			for _, a := range []*Authority{lasting, authority(api)} {
				if syncAndRead(t, a); !client.trusts(a.Current(), host, time.Now().Add(renewBefore/2)) {
					t.Fatalf("not trusted on %s", time.Now().Format(time.DateOnly))
				}
			}
			serials[lasting.Current().Leaf.SerialNumber.String()] = true
		}
		if len(serials) != 27 {
			t.Errorf("served %d certificates in 20 years, want one every 9 months", len(serials))
		}
		time.Sleep(10*validity - renewBefore/2)
		if err := lasting.Sync(t.Context()); err == nil || !strings.Contains(err.Error(), "the authority expires") {
			t.Errorf("two months before its end: %v", err)
		}
	})
}

func TestOnlyAnEmptiedSecretGetsANewAuthority(t *testing.T) {
	a := authority(authorityAPI(map[string][]byte{bundleKey: []byte("damaged")}))
	if err := a.Sync(t.Context()); err == nil || !strings.Contains(err.Error(), "Secret tls") || a.Current() != nil {
		t.Fatalf("with a damaged Secret: %v", err)
	}
	var clients []credentials
	for range 2 {
		emptied := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "tls"}}
		if _, err := a.Secrets.Update(t.Context(), emptied, metav1.UpdateOptions{}); err != nil {
			t.Fatal(err)
		}
		clients = append(clients, syncAndRead(t, a))
	}
	if clients[0].trusts(a.Current(), host, time.Now()) || !clients[1].trusts(a.Current(), host, time.Now()) {
		t.Error("the certificate is not that of the new authority")
	}
}
