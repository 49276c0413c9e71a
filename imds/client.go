// Package imds reads EC2's instance metadata into typed values, over IMDSv2.
//
// An item that is absent is a nil or empty result. Every other failure is an *Error, so that an
// outage never reads as "no notice".
package imds

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"
)

const (
	// requestTimeout is short because the service is on the same host, and drops packets that are over its rate limit.
	requestTimeout = time.Second
	// maxBody is far above the largest real item, a list of maintenance events.
	maxBody = 64 << 10

	tokenPath   = "api/token"
	tokenHeader = "X-Aws-Ec2-Metadata-Token" //nolint:gosec // a header's name
	ttlHeader   = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
	// tokenTTL is the longest that EC2 grants, six hours.
	tokenTTL = "21600"
)

// Endpoint returns the URL that a name stands for: "ec2", "ec2-ipv6", a URL of its own, or "" for "none".
func Endpoint(name string) (string, error) {
	name = strings.TrimSpace(name)
	switch strings.ToLower(name) {
	case "ec2":
		return "http://169.254.169.254", nil
	case "ec2-ipv6":
		return "http://[fd00:ec2::254]", nil
	case "none":
		return "", nil
	}
	u, err := url.Parse(name)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.Trim(u.Path, "/") != "" {
		return "", errors.New("want ec2, ec2-ipv6, none, or a URL with no path, such as http://127.0.0.1:1338")
	}
	return u.Scheme + "://" + u.Host, nil
}

// Client reads one metadata service. It is safe for concurrent use.
//
// It does not use the AWS SDK's client, which builds a stack of middleware for each call.
// At five polls a second, that took about 7% of an idle agent's CPU time.
type Client struct {
	endpoint string
	// transport has no proxy, whatever the environment says, and follows no redirect.
	transport http.Transport
	token     atomic.Pointer[string]
}

// New returns a client for the service at a URL. There is no default.
func New(endpoint string) (*Client, error) {
	if endpoint == "" {
		return nil, errors.New("imds: no endpoint")
	}
	return &Client{endpoint: strings.TrimSuffix(endpoint, "/"), transport: http.Transport{
		DialContext: (&net.Dialer{Timeout: requestTimeout}).DialContext, MaxIdleConnsPerHost: 4, MaxResponseHeaderBytes: maxBody,
	}}, nil
}

// Item returns the text under /latest/meta-data/path, without surrounding space. Found is false for a 404.
func (c *Client) Item(ctx context.Context, path string) (text string, found bool, err error) {
	return c.read(ctx, "/latest/meta-data/", path)
}

// read tries again only for a token that has expired or was revoked. Callers poll, so they need no more.
func (c *Client) read(ctx context.Context, root, path string) (text string, found bool, err error) {
	var r answer
	for range 2 {
		token, err := c.currentToken(ctx)
		if err != nil {
			return "", false, err
		}
		if r = c.send(ctx, http.MethodGet, root+strings.TrimPrefix(path, "/"), tokenHeader, *token); r.status != http.StatusUnauthorized {
			break
		}
		c.token.CompareAndSwap(token, nil)
	}
	switch r.status {
	case http.StatusOK:
		return r.body, true, nil
	case http.StatusNotFound:
		return "", false, nil
	}
	return "", false, r.toError(path)
}

func (c *Client) currentToken(ctx context.Context) (*string, error) {
	if token := c.token.Load(); token != nil {
		return token, nil
	}
	r := c.send(ctx, http.MethodPut, "/latest/"+tokenPath, ttlHeader, tokenTTL)
	if r.status != http.StatusOK {
		return nil, r.toError(tokenPath)
	}
	if r.header.Get(ttlHeader) == "" || r.body == "" || !httpguts.ValidHeaderFieldValue(r.body) {
		return nil, malformed(tokenPath, errors.New("the reply is no IMDSv2 token"))
	}
	c.token.Store(&r.body)
	return &r.body, nil
}

// answer is the outcome of one request. It has no status if it has an error.
type answer struct {
	status int
	header http.Header
	body   string
	err    error
}

func (c *Client) send(ctx context.Context, method, path, header, value string) answer {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, c.endpoint+path, nil)
	if err != nil {
		return answer{err: err}
	}
	request.Header.Set(header, value)
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return answer{err: err}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxBody+1))
	if err == nil && len(body) > maxBody {
		err = errOversized
	}
	if err != nil {
		return answer{err: err}
	}
	return answer{status: response.StatusCode, header: response.Header, body: strings.TrimSpace(string(body))}
}
