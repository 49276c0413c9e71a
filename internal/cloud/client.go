package cloud

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

const (
	// requestTimeout is short because the service is on the same host.
	requestTimeout = 5 * time.Second
	// maxReply is far above the largest real reply, Azure's instance document with 64 KiB of user data.
	maxReply = 512 << 10
)

// Client calls a metadata service that needs one header and no token. It never tries a call twice.
type Client struct {
	url, header, value string
	// The transport has no proxy, whatever the environment says, and follows no redirect.
	transport http.Transport
}

// NewClient returns a Client that sends the header to the service at a URL. There is no default.
func NewClient(url, header, value string) *Client {
	return &Client{
		url: url, header: header, value: value, transport: http.Transport{MaxIdleConnsPerHost: 4, MaxResponseHeaderBytes: 64 << 10},
	}
}

// Request is a GET, or a POST if it has a body.
type Request struct {
	Path, Query string
	Body        []byte
	// Wait is how long the service may hold the request before it starts on the answer.
	Wait time.Duration
}

// Reply is what the service answered. Its body has no surrounding space.
type Reply struct {
	Status int
	ETag   string
	Body   []byte
}

// Do returns a ReadError unless the status is 200, and with it any reply that came.
// The same fault always gets the same text, which holds nothing that the service wrote.
func (c *Client) Do(ctx context.Context, r Request) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, r.Wait+requestTimeout)
	defer cancel()
	reply, err := c.send(ctx, r)
	fail := func(cause, format string, args ...any) (Reply, error) {
		return reply, ReadError{Cause: cause, Err: fmt.Errorf("the metadata service "+format, args...)}
	}
	switch {
	case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fail("timeout", "does not answer: look for a firewall rule")
	case err != nil:
		return fail("unreachable", "is unreachable: check --imds-endpoint and --cloud")
	case len(reply.Body) > maxReply:
		return fail("oversized", "sends over %d KiB for %s", maxReply>>10, r.Path)
	case reply.Status == http.StatusUnauthorized, reply.Status == http.StatusForbidden, reply.Status == http.StatusNotFound:
		return fail("denied", "answers %d for %s: check --cloud, and that the agent is on the host network", reply.Status, r.Path)
	case reply.Status != http.StatusOK:
		return fail("status", "answers %d %s", reply.Status, cmp.Or(http.StatusText(reply.Status), "(an unknown status)"))
	}
	reply.Body = bytes.TrimSpace(reply.Body)
	return reply, nil
}

func (c *Client) send(ctx context.Context, r Request) (Reply, error) {
	method := http.MethodGet
	if r.Body != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, c.url+r.Path, bytes.NewReader(r.Body))
	if err != nil {
		return Reply{}, err
	}
	request.URL.RawQuery = r.Query
	request.Header.Set(c.header, c.value)
	if r.Body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return Reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReply+1))
	if err != nil {
		return Reply{}, err
	}
	return Reply{Status: response.StatusCode, ETag: response.Header.Get("ETag"), Body: body}, nil
}

// Malformed is the error for an item whose reply cannot be understood.
func Malformed(item, problem string) error {
	return ReadError{Cause: "malformed", Err: fmt.Errorf("the metadata item %s is malformed: %s", item, problem)}
}

// ParseTime reads RFC 3339, or RFC 1123 in GMT. It refuses a year that no notice can have.
func ParseTime(text string) (_ time.Time, ok bool) {
	for _, layout := range []string{time.RFC3339, "Mon, 2 Jan 2006 15:04:05 GMT"} {
		if t, err := time.Parse(layout, text); err == nil && t.Year() >= 2000 && t.Year() < 2200 {
			return t.UTC(), true
		}
	}
	return time.Time{}, false
}
