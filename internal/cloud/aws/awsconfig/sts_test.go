package awsconfig

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"testing"
)

// deadProxy is on loopback and refuses connections, so a call that is meant for AWS goes nowhere.
const deadProxy = "http://127.0.0.1:1"

// TestMain sets the proxy, because net/http reads these variables only once.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"HTTPS_PROXY": deadProxy, "NO_PROXY": "", "no_proxy": ""} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

// stsServer grants every role, with the given key.
func stsServer(t *testing.T, key string) string {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>%[2]s</AccessKeyId><SecretAccessKey>s</SecretAccessKey>
			<SessionToken>t</SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration></Credentials></%[1]sResult></%[1]sResponse>`,
			r.PostFormValue("Action"), key)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestRolesAreAssumedAtTheConfiguredEndpoint(t *testing.T) {
	if proxy, _ := proxyUnlessLocal(&http.Request{URL: &url.URL{Scheme: "https", Host: "sts.example"}}); fmt.Sprint(proxy) != deadProxy {
		t.Fatalf("the proxy is %v, so a failure of this test would reach AWS", proxy)
	}
	file := func(content string) string {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	const role = "arn:aws:iam::123456789012:role/agent"
	token := file("made-up")
	profile := file("[default]\nrole_arn=" + role + "\nsource_profile=keys\n[profile keys]\naws_access_key_id=a\naws_secret_access_key=b\n")

	for name, c := range map[string]struct {
		env map[string]string
		key string
	}{
		"a service account's role": {map[string]string{"AWS_ROLE_ARN": role, "AWS_WEB_IDENTITY_TOKEN_FILE": token}, "general"},
		"a profile's role":         {map[string]string{"AWS_CONFIG_FILE": profile}, "general"},
		"an endpoint for STS wins": {map[string]string{"AWS_CONFIG_FILE": profile, "AWS_ENDPOINT_URL_STS": stsServer(t, "own")}, "own"},
	} {
		t.Run(name, func(t *testing.T) {
			isolate(t)
			t.Setenv("AWS_ENDPOINT_URL", stsServer(t, "general"))
			if err := os.Unsetenv("AWS_ENDPOINT_URL_STS"); err != nil {
				t.Fatal(err)
			}
			for name, value := range c.env {
				t.Setenv(name, value)
			}
			cfg, err := Load(t.Context(), "", "nowhere-1")
			if err != nil {
				t.Fatal(err)
			}
			if got, err := cfg.Credentials.Retrieve(t.Context()); err != nil || got.AccessKeyID != c.key {
				t.Errorf("got %q, %v", got.AccessKeyID, err)
			}
		})
	}
}
