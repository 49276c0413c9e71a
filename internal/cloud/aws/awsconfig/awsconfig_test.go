package awsconfig

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/smithy-go"

	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
)

// isolate leaves the SDK with no keys, and counts the calls to its default metadata service.
func isolate(t *testing.T) (defaultCalls *atomic.Int32) {
	t.Helper()
	defaultCalls = new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defaultCalls.Add(1)
		http.NotFound(w, r)
	}))
	t.Cleanup(server.Close)
	awsfake.ForTest(t).Setenv(t)
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", server.URL)
	t.Setenv("AWS_DEFAULTS_MODE", "auto")
	return defaultCalls
}

// roleServer issues key-1, key-2 and so on, each valid for 20 minutes longer than the one before.
func roleServer(t *testing.T) (url string, broken *atomic.Bool) {
	t.Helper()
	broken = new(atomic.Bool)
	var issued atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case broken.Load():
			http.NotFound(w, r)
		case r.Method == http.MethodPut:
			w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "300")
			fmt.Fprint(w, "token")
		case strings.HasSuffix(r.URL.Path, "/role"):
			n := issued.Add(1)
			fmt.Fprintf(w, `{"Code": "Success", "AccessKeyId": "key-%d", "SecretAccessKey": "s", "Token": "t", "Expiration": %q}`,
				n, time.Now().Add(time.Duration(n)*20*time.Minute).UTC().Format(time.RFC3339))
		default:
			fmt.Fprint(w, "role")
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, broken
}

func TestCredentialsComeFromTheGivenEndpointAndAreHeld(t *testing.T) {
	defaultCalls := isolate(t)
	url, broken := roleServer(t)
	cfg, err := Load(t.Context(), url, "us-east-1")
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		needed time.Duration
		broken bool
		key    string
	}{
		{needed: 10 * time.Minute, key: "key-1"},
		{needed: 15 * time.Minute, key: "key-1"},
		{needed: 30 * time.Minute, key: "key-2"},
		{needed: 50 * time.Minute, key: "key-2", broken: true},
	} {
		broken.Store(step.broken)
		if err := Prefetch(t.Context(), cfg, time.Now().Add(step.needed)); (err != nil) != step.broken {
			t.Errorf("%+v: Prefetch gives %v", step, err)
		}
		if got, err := cfg.Credentials.Retrieve(t.Context()); err != nil || got.AccessKeyID != step.key {
			t.Errorf("%+v: got %q, %v", step, got.AccessKeyID, err)
		}
	}
	if defaultCalls.Load() > 0 {
		t.Error("the SDK's default metadata service was called")
	}
}

func TestNoMetadataServiceMeansNone(t *testing.T) {
	defaultCalls := isolate(t)
	cfg, err := Load(t.Context(), "", "us-east-1")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := cfg.Credentials.Retrieve(t.Context()); !errors.Is(err, retry.ErrPermanent) {
		t.Errorf("got %v", err)
	}
	if _, err := Load(t.Context(), "", ""); err == nil || !strings.Contains(err.Error(), "AWS_REGION") {
		t.Errorf("no region gives %v", err)
	}
	if defaultCalls.Load() > 0 {
		t.Error("the SDK's default metadata service was called")
	}
}

func TestBackoffIsJitteredAndShort(t *testing.T) {
	retryer, seen := newRetryer(), map[time.Duration]bool{}
	for attempt := range 20 {
		delay, err := retryer.RetryDelay(attempt%3, &smithy.GenericAPIError{Code: "Throttling"})
		if err != nil || delay > maxBackoff {
			t.Errorf("delay %s, error %v", delay, err)
		}
		seen[delay] = true
	}
	if len(seen) < 4 {
		t.Errorf("only these delays: %v", seen)
	}
}

func TestExplain(t *testing.T) {
	for code, permanent := range map[string]bool{
		"AccessDenied": true, "ValidationError": true, "Throttling": false, "ScalingActivityInProgress": false, "ExpiredToken": false,
	} {
		err := Explain("call", fmt.Errorf("request 1234: %w", &smithy.GenericAPIError{Code: code}))
		if errors.Is(err, retry.ErrPermanent) != permanent || Code(err) != code || strings.Contains(err.Error(), "1234") {
			t.Errorf("%s gives %v", code, err)
		}
	}
	if err := Explain("call", context.Canceled); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
