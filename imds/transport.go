package imds

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
)

// Error is a failure to read an item.
type Error struct {
	// Cause is one of a few words, fit for a metric's label: token-timeout, timeout, unreachable,
	// denied, status, oversized or malformed.
	Cause string
	text  string
	err   error
}

func (e *Error) Error() string { return e.text }
func (e *Error) Unwrap() error { return e.err }

func malformed(path string, err error) *Error {
	return &Error{"malformed", fmt.Sprintf("the metadata item %s is malformed: %.200s", path, err), err}
}

var errOversized = fmt.Errorf("reply is over %d KiB", maxBody>>10)

// exchange is the last request of one read. The SDK hides a token request's status from its caller.
type exchange struct {
	forToken bool
	status   int
	err      error
}

type exchangeKey struct{}

// explain gives the same words for the same fault, so that a lasting one is logged once.
func (x *exchange) explain(path string, err error) *Error {
	var network net.Error
	timeout := errors.As(x.err, &network) && network.Timeout()
	var dial *net.OpError
	connected := !errors.As(x.err, &dial) || dial.Op != "dial"

	e := &Error{err: err}
	switch {
	case timeout && connected && x.forToken:
		e.Cause, e.text = "token-timeout", "the metadata service's token never arrives; the likely cause is a hop limit of 1: "+
			"use the host network, or set the instance's HttpPutResponseHopLimit to 2"
	case timeout:
		e.Cause, e.text = "timeout", "the metadata service does not answer: look for a firewall rule, or linklocal_allowance_exceeded"
	case errors.Is(x.err, errOversized):
		e.Cause, e.text = "oversized", fmt.Sprintf("the metadata service's %v for %s", x.err, path)
	case x.err != nil || x.status == 0:
		e.Cause, e.text = "unreachable", "the metadata service is unreachable: check --imds-endpoint (none, off AWS)"
	case x.status == http.StatusUnauthorized || x.status == http.StatusForbidden:
		e.Cause, e.text = "denied", fmt.Sprintf("the metadata service answers %d: it is turned off, or refuses its own tokens", x.status)
	case x.status == http.StatusOK:
		return malformed("api/token", errors.New("the reply is no IMDSv2 token"))
	default:
		e.Cause, e.text = "status", fmt.Sprintf("the metadata service answers %d %s", x.status, http.StatusText(x.status))
	}
	return e
}

// transport bounds each request in time and size, which the SDK does not, and follows no redirect.
type transport struct{ http.RoundTripper }

func (t transport) Do(request *http.Request) (*http.Response, error) {
	response, err := t.fetch(request)
	if x, ok := request.Context().Value(exchangeKey{}).(*exchange); ok {
		*x = exchange{forToken: request.Method == http.MethodPut, err: err}
		if err == nil {
			x.status = response.StatusCode
		}
	}
	return response, err
}

func (t transport) fetch(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(request.Context(), requestTimeout)
	defer cancel()
	response, err := t.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxBody+1))
	if err != nil {
		return nil, err
	}
	if len(body) > maxBody {
		return nil, errOversized
	}
	whole := *response
	whole.Body = io.NopCloser(bytes.NewReader(body))
	return &whole, nil
}
