package imds

import (
	"errors"
	"fmt"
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

// toError turns a failure into an Error. The same fault always gets the same text, so that callers can log it once.
func (o outcome) toError(path string) *Error {
	if o.forToken {
		path = tokenPath
	}
	var network net.Error
	timeout := errors.As(o.err, &network) && network.Timeout()
	var dial *net.OpError
	connected := !errors.As(o.err, &dial) || dial.Op != "dial"

	e := &Error{err: o.err}
	switch {
	case timeout && connected && o.forToken:
		e.Cause, e.text = "token-timeout", "the metadata service's token never arrives; the likely cause is a hop limit of 1: "+
			"use the host network, or set the instance's HttpPutResponseHopLimit to 2"
	case timeout:
		e.Cause, e.text = "timeout", "the metadata service does not answer: look for a firewall rule, or linklocal_allowance_exceeded"
	case errors.Is(o.err, errOversized):
		e.Cause, e.text = "oversized", fmt.Sprintf("the metadata service's %v for %s", o.err, path)
	case errors.Is(o.err, errNoToken), o.forToken && o.status == http.StatusOK: // the SDK refuses a token with no lifetime
		return malformed(tokenPath, errNoToken)
	case o.err != nil:
		e.Cause, e.text = "unreachable", "the metadata service is unreachable: check --imds-endpoint (azure, gce or none, off AWS)"
	case o.status == http.StatusUnauthorized || o.status == http.StatusForbidden:
		e.Cause, e.text = "denied", fmt.Sprintf("the metadata service answers %d: it is turned off, or refuses its own tokens", o.status)
	default:
		e.Cause, e.text = "status", fmt.Sprintf("the metadata service answers %d %s", o.status, http.StatusText(o.status))
	}
	return e
}
