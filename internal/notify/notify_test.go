package notify

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const secretURL = "http://127.0.0.1:1/SECRET"

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestBadSettingsNameTheFlagAndNoSecret(t *testing.T) {
	for want, config := range map[string]Config{
		"--notify-url: not an http":                    {URL: "ftp://host/SECRET"},
		"--notify-url: not":                            {URL: "http://SECRET\x7f"},
		"--notify-url-file: not":                       {URLFile: writeFile(t, "SECRET")},
		"--notify-url-file: open":                      {URLFile: filepath.Join(t.TempDir(), "none")},
		"--notify-url-file takes the path":             {URLFile: secretURL},
		"over 64 KiB":                                  {URLFile: writeFile(t, strings.Repeat("x", maxFile+1))},
		"--notify-url and --notify-url-file":           {URL: secretURL, URLFile: "f"},
		"--notify-template and --notify-template-file": {URL: secretURL, Template: "t", TemplateFile: "f"},
		"need --notify-url":                            {Template: "{}"},
		"--notify-header number 2":                     {URL: secretURL, Headers: []string{"A: b", "Bearer SECRET"}},
		"--notify-header number 1":                     {URL: secretURL, Headers: []string{"A: SECRET\r\nB: c"}},
		"unclosed action":                              {URL: secretURL, Template: "{{ .Kind"},
		"--notify-template-file: template":             {URL: secretURL, TemplateFile: writeFile(t, `"{{ .Typo }}"`)},
		"field Late":                                   {URL: secretURL, Template: `"{{ if eq .Phase "finished" }}{{ .Late }}{{ end }}"`},
		`"env" not defined`:                            {URL: secretURL, Template: `"{{ env "HOME" }}"`},
		"Content-Type":                                 {URL: secretURL, Template: "plain words"},
		"over 256 KiB":                                 {URL: secretURL, Template: `"{{ repeat 300000 "x" }}"`},
	} {
		if _, err := New(config); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestFilesAreReadAsWindowsSavesThem(t *testing.T) {
	for _, saved := range []string{"\ufeffhttp://a\r\n", "\xff\xfeh\x00t\x00t\x00p\x00:\x00/\x00/\x00a\x00\r\x00\n\x00"} {
		if got, err := (Config{URLFile: writeFile(t, saved)}).address(); got != "http://a" || err != nil {
			t.Errorf("%q reads as %q, %v", saved, got, err)
		}
	}
}

type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// scripted answers with each status in turn, and hangs on 0 or when none is left.
func scripted(t *testing.T, statuses ...int) (n *Notifier, bodies *[]string, results *[]bool) {
	t.Helper()
	bodies, results = new([]string), new([]bool)
	n, err := New(Config{URL: secretURL, Template: "{{ .Evicted }}", OnResult: func(ok bool) { *results = append(*results, ok) }})
	if err != nil {
		t.Fatal(err)
	}
	n.client.Transport = transport(func(r *http.Request) (*http.Response, error) {
		body, _ := io.ReadAll(r.Body)
		*bodies = append(*bodies, string(body))
		if i := len(*bodies) - 1; i < len(statuses) && statuses[i] != 0 {
			return &http.Response{StatusCode: statuses[i], Body: http.NoBody, Header: http.Header{"Retry-After": {"3600"}}}, nil
		}
		<-r.Context().Done()
		return nil, r.Context().Err()
	})
	return n, bodies, results
}

func TestRetriesAreBoundedAndKeepTheOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, bodies, results := scripted(t, 429, 0, 200, 404, 500, 500, 500, 500, 204)
		go n.Run(t.Context())
		start := time.Now()
		for i := range 4 {
			n.Send(Message{Evicted: i})
		}
		n.Flush(t.Context())
		if got := strings.Join(*bodies, ""); got != "000122223" || !slices.Equal(*results, []bool{true, false, false, true}) {
			t.Errorf("posted %s, with the results %v", got, *results)
		}
		if took := time.Since(start); took > 2*time.Minute {
			t.Errorf("Retry-After held the queue for %s", took)
		}
	})
}

func TestAHangingReceiverBlocksNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, _, results := scripted(t)
		start := time.Now()
		for range queueSize + 3 {
			n.Send(Message{})
		}
		if len(*results) != 3 {
			t.Errorf("%d were dropped, want 3", len(*results))
		}
		go n.Run(t.Context())
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		n.Flush(ctx)
		if took := time.Since(start); took != time.Second {
			t.Errorf("took %s", took)
		}
	})
}

func TestWithoutAURLNothingHappens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, err := New(Config{OnResult: func(bool) { t.Error("a result") }})
		if err != nil {
			t.Fatal(err)
		}
		n.Send(Message{})
		n.Flush(t.Context())
	})
}

func TestHeadersRotationAndRedirects(t *testing.T) {
	seen := make(chan string, 8)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen <- strings.Join([]string{r.Method, r.URL.Path, r.Header.Get("Content-Type"), r.Header.Get("Authorization")}, " ")
		http.Redirect(w, r, "/SECRET-elsewhere", http.StatusTemporaryRedirect)
	}))
	defer server.Close()
	var log bytes.Buffer
	file := writeFile(t, server.URL+"/SECRET-old\n")
	n, err := New(Config{URLFile: file, Headers: []string{"authorization: a, b: c"}, Log: slog.New(slog.NewTextHandler(&log, nil))})
	if err = errors.Join(err, os.WriteFile(file, []byte(server.URL+"/SECRET-new\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
	go n.Run(t.Context())
	n.Send(Message{Phase: Started})
	n.Flush(t.Context())
	if got := <-seen; got != "POST /SECRET-new application/json a, b: c" || len(seen) > 0 {
		t.Errorf("got %q and %d more", got, len(seen))
	}
	if !strings.Contains(log.String(), "307") || strings.Contains(log.String(), "SECRET") {
		t.Errorf("the log is %s", &log)
	}
}

func TestFailuresLeaveTheAddressOut(t *testing.T) {
	untrusted := httptest.NewUnstartedServer(http.NotFoundHandler())
	untrusted.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	untrusted.StartTLS()
	defer untrusted.Close()
	closed := httptest.NewServer(http.NotFoundHandler())
	closed.Close()
	for address, want := range map[string]string{untrusted.URL: "certificate", closed.URL: "refused"} {
		n, err := New(Config{URL: address + "/SECRET"})
		if err != nil {
			t.Fatal(err)
		}
		err = n.post(t.Context(), nil)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") || strings.Contains(err.Error(), "127.0.0.1") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
