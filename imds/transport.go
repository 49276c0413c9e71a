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

// lastRequest records the last HTTP request of one read, because the SDK hides a token request's status from its caller.
type lastRequest struct {
	forToken bool
	status   int
	err      error
}

type lastRequestKey struct{}

// toError turns a failure into an Error. The same fault always gets the same text, so that callers can log it once.
func (last *lastRequest) toError(path string, err error) *Error {
	var network net.Error
	timeout := errors.As(last.err, &network) && network.Timeout()
	var dial *net.OpError
	connected := !errors.As(last.err, &dial) || dial.Op != "dial"

	e := &Error{err: err}
	switch {
	case timeout && connected && last.forToken:
		e.Cause, e.text = "token-timeout", "the metadata service's token never arrives; the likely cause is a hop limit of 1: "+
			"use the host network, or set the instance's HttpPutResponseHopLimit to 2"
	case timeout:
		e.Cause, e.text = "timeout", "the metadata service does not answer: look for a firewall rule, or linklocal_allowance_exceeded"
	case errors.Is(last.err, errOversized):
		e.Cause, e.text = "oversized", fmt.Sprintf("the metadata service's %v for %s", last.err, path)
	case last.err != nil || last.status == 0:
		e.Cause, e.text = "unreachable", "the metadata service is unreachable: check --imds-endpoint (azure, gce or none, off AWS)"
	case last.status == http.StatusUnauthorized || last.status == http.StatusForbidden:
		e.Cause, e.text = "denied", fmt.Sprintf("the metadata service answers %d: it is turned off, or refuses its own tokens", last.status)
	case last.status == http.StatusOK:
		return malformed("api/token", errors.New("the reply is no IMDSv2 token"))
	default:
		e.Cause, e.text = "status", fmt.Sprintf("the metadata service answers %d %s", last.status, http.StatusText(last.status))
	}
	return e
}

// transport bounds each request in time and size, which the SDK does not, and follows no redirect.
type transport struct{ http.RoundTripper }

func (t transport) Do(request *http.Request) (*http.Response, error) {
	response, err := t.fetch(request)
	if last, ok := request.Context().Value(lastRequestKey{}).(*lastRequest); ok {
		*last = lastRequest{forToken: request.Method == http.MethodPut, err: err}
		if err == nil {
			last.status = response.StatusCode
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
	buffered := *response
	buffered.Body = io.NopCloser(bytes.NewReader(body))
	return &buffered, nil
}
