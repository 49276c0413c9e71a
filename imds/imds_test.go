package imds

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

const (
	tokenHeader = "X-Aws-Ec2-Metadata-Token"
	ttlHeader   = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
)

func issue(w http.ResponseWriter, r *http.Request) {
	w.Header().Set(ttlHeader, r.Header.Get(ttlHeader))
	_, _ = io.WriteString(w, "token")
}

func reply(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func serve(t testing.TB, token, item http.HandlerFunc) *Client {
	t.Helper()
	mux := http.NewServeMux()
	mux.HandleFunc("PUT /latest/api/token", token)
	mux.HandleFunc("GET /", item)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	client, err := New(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

// retryTimeouts reads again after a timeout, which a busy machine can cause.
func retryTimeouts[T any](t *testing.T, read func(context.Context) (T, error)) (T, error) {
	t.Helper()
	for range 30 {
		value, err := read(t.Context())
		if failure := new(Error); !errors.As(err, &failure) || !strings.HasSuffix(failure.Cause, "timeout") {
			return value, err
		}
	}
	return read(t.Context())
}

func TestNoFailureReadsAsNoNotice(t *testing.T) {
	endless := func(w http.ResponseWriter, _ *http.Request) {
		for _, err := w.Write(nil); err == nil; _, err = w.Write(make([]byte, 4096)) {
		}
	}
	twoLines := func(w http.ResponseWriter, r *http.Request) {
		issue(w, r)
		_, _ = io.WriteString(w, "\nx")
	}
	for name, test := range map[string]struct {
		token, item http.HandlerFunc
		cause, text string
	}{
		"hop limit":            {hang, reply(401, ""), "token-timeout", "hop limit"},
		"hanging item":         {issue, hang, "timeout", "does not answer"},
		"turned off":           {reply(403, ""), reply(404, ""), "denied", "403"},
		"no token route":       {reply(404, ""), reply(404, ""), "status", "404"},
		"token without life":   {reply(200, "token"), reply(404, ""), "malformed", "token"},
		"a token of two lines": {twoLines, reply(404, ""), "malformed", "token"},
		"always revoked":       {issue, reply(401, ""), "denied", "401"},
		"no content":           {issue, reply(204, ""), "status", "204"},
		"outage":               {issue, reply(503, ""), "status", "503"},
		"redirect":             {issue, http.RedirectHandler("/elsewhere", http.StatusFound).ServeHTTP, "status", "302"},
		"endless":              {issue, endless, "oversized", "64 KiB"},
		"empty":                {issue, reply(200, ""), "malformed", "spot/instance-action"},
		"a proxy's page":       {issue, reply(200, "<html>"), "malformed", "invalid character"},
		"no action":            {issue, reply(200, "{}"), "malformed", "unknown action"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := serve(t, test.token, test.item)
			var failure *Error
			for try := 0; failure == nil || failure.Cause != test.cause; try++ {
				notice, err := client.Spot(t.Context())
				if !errors.As(err, &failure) || notice != nil || try > 30 {
					t.Fatalf("got %+v, %v", notice, err)
				}
			}
			if !strings.Contains(failure.Error(), test.text) {
				t.Errorf("%q lacks %q", failure, test.text)
			}
		})
	}
}

func TestAbsentItemIsNoNotice(t *testing.T) {
	if notice, err := retryTimeouts(t, serve(t, issue, reply(404, "")).Spot); notice != nil || err != nil {
		t.Errorf("got %+v, %v", notice, err)
	}
}

func TestTheSDKsVariablesChangeNothing(t *testing.T) {
	elsewhere := httptest.NewServer(reply(500, ""))
	defer elsewhere.Close()
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", elsewhere.URL)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	if state, err := retryTimeouts(t, serve(t, issue, reply(200, "InService\n")).TargetState); state != "InService" {
		t.Errorf("got %q, %v", state, err)
	}
}

func TestNoItemIsAskedForWithoutAToken(t *testing.T) {
	for _, status := range []int{400, 403, 404, 405, 503} {
		client := serve(t, reply(status, ""), func(http.ResponseWriter, *http.Request) { t.Errorf("IMDSv1 was tried after a %d", status) })
		if _, found, err := client.Item(t.Context(), "instance-id"); found || err == nil {
			t.Errorf("after a %d: %t, %v", status, found, err)
		}
	}
}

func TestRevokedTokenIsReplacedWithinOneRead(t *testing.T) {
	var tokens atomic.Int32
	client := serve(t, func(w http.ResponseWriter, r *http.Request) { tokens.Add(1); issue(w, r) },
		func(w http.ResponseWriter, r *http.Request) {
			if tokens.Load() < 2 || r.Header.Get(tokenHeader) == "" {
				w.WriteHeader(http.StatusUnauthorized)
			}
			_, _ = io.WriteString(w, `{"action": "stop", "time": "2031-03-04T10:02:00Z"}`)
		})
	notice, err := retryTimeouts(t, client.Spot)
	if want := (SpotNotice{"stop", time.Date(2031, 3, 4, 10, 2, 0, 0, time.UTC)}); err != nil || *notice != want {
		t.Errorf("got %+v, %v", notice, err)
	}
}

const events = `[
 {"Code": "system-reboot", "State": "active", "EventId": "a", "NotBefore": "soon"},
 {"Code": "instance-stop", "State": "active", "EventId": "b", "NotBefore": "4 Mar 2031 06:00:00 GMT"},
 {"Code": "instance-stop", "State": "canceled", "EventId": "c", "NotBefore": "04 Mar 2031 06:00:00 GMT"},
 7]`

func TestUnreadableEventHidesNoOther(t *testing.T) {
	got, err := retryTimeouts(t, serve(t, issue, reply(200, events)).Maintenance)
	want := Event{ID: "b", Code: "instance-stop", NotBefore: time.Date(2031, 3, 4, 6, 0, 0, 0, time.UTC)}
	if len(got) != 1 || got[0] != want || err == nil || !strings.Contains(err.Error(), "entry 1") {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestEndpoint(t *testing.T) {
	for name, want := range map[string]string{
		" EC2\n": "http://169.254.169.254", "ec2-ipv6": "http://[fd00:ec2::254]", "None": "",
		"http://127.0.0.1:1338/": "http://127.0.0.1:1338",
	} {
		if got, err := Endpoint(name); got != want || err != nil {
			t.Errorf("%q: got %q, %v", name, got, err)
		}
	}
	for _, name := range []string{"", "aws", "127.0.0.1:1338", "http://", "ftp://localhost", "http://localhost/latest"} {
		if got, err := Endpoint(name); err == nil {
			t.Errorf("%q is read as %q", name, got)
		}
	}
	if _, err := New(""); err == nil {
		t.Error("New takes an empty endpoint, for which the SDK has a default")
	}
}

func FuzzItems(f *testing.F) {
	for _, seed := range []string{
		events, `{"action":"terminate","time":"x"}`, `{"noticeTime":"2031-03-04T09:40:00Z"}`, "Warmed:Stopped", "null",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		if notice, err := parseSpot(body); (notice == nil) == (err == nil) {
			t.Errorf("spot: %+v, %v", notice, err)
		}
		if at, err := parseRebalance(body); err == nil && at.IsZero() {
			t.Error("rebalance: a body reads as no notice")
		}
		if state, err := parseTargetState(body); (state == "") == (err == nil) {
			t.Errorf("target state: %q, %v", state, err)
		}
		if list, err := parseEvents(body); len(list) > maxEvents || err == nil && !strings.HasPrefix(strings.TrimSpace(body), "[") {
			t.Errorf("events: %+v, %v", list, err)
		}
	})
}
