package awsfake

import (
	"os"
	"strings"
	"testing"
)

// ForTest starts a Server that ends with the test.
func ForTest(t testing.TB) *Server {
	t.Helper()
	s, err := Start("")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// Setenv points this process's SDK at the Server.
func (s *Server) Setenv(t testing.TB) {
	t.Helper()
	SetEndpoint(t, s.URL)
}

// SetEndpoint points this process's SDK at any stand-in, with made-up keys and none of the user's own AWS settings.
func SetEndpoint(t testing.TB, url string) {
	t.Helper()
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_ENDPOINT_URL", url)
	t.Setenv("AWS_ENDPOINT_URL_STS", url)
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", url)
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	t.Setenv("AWS_ACCESS_KEY_ID", "made-up")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "made-up")
}
