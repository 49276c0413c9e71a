package imds

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/http/httpguts"
)

const (
	// requestTimeout is short because the service is on the same host, and drops packets that are over its rate limit.
	requestTimeout = time.Second
	// maxBody is far above the largest real item, a list of maintenance events.
	maxBody = 64 << 10

	tokenPath = "api/token"
)

var (
	errOversized = fmt.Errorf("reply is over %d KiB", maxBody>>10)
	errNoToken   = errors.New("the reply is no IMDSv2 token")
)

// outcome is how a request ended. It has no status if it has an error.
// The SDK's error for a token hides its cause, so the transport leaves a call's last outcome in the call's context.
type outcome struct {
	forToken bool
	status   int
	err      error
}

type outcomeKey struct{}

// transport sends the SDK's requests. Unlike the SDK's own, it has no proxy, whatever the environment says,
// follows no redirect, and bounds a reply's size.
type transport struct{ http http.Transport }

func newTransport() *transport {
	return &transport{http.Transport{
		DialContext: (&net.Dialer{Timeout: requestTimeout}).DialContext, MaxIdleConnsPerHost: 4, MaxResponseHeaderBytes: maxBody,
	}}
}

func (t *transport) Do(request *http.Request) (*http.Response, error) {
	result := outcome{forToken: request.Method == http.MethodPut}
	response, body, err := t.send(request)
	switch {
	case err != nil:
		result.err = err
	case result.forToken && response.StatusCode == http.StatusOK && !isToken(body):
		result.err = errNoToken // the SDK would keep it for minutes
	default:
		result.status = response.StatusCode
	}
	if last, ok := request.Context().Value(outcomeKey{}).(*outcome); ok {
		*last = result
	}
	if result.err != nil {
		return nil, result.err
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

// send returns the response, and its whole body without surrounding space.
func (t *transport) send(request *http.Request) (*http.Response, []byte, error) {
	ctx, cancel := context.WithTimeout(request.Context(), requestTimeout)
	defer cancel()
	response, err := t.http.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxBody+1))
	if err == nil && len(body) > maxBody {
		err = errOversized
	}
	return response, bytes.TrimSpace(body), err
}

func isToken(body []byte) bool { return len(body) > 0 && httpguts.ValidHeaderFieldValue(string(body)) }
