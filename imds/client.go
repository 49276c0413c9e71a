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
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	sdk "github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
)

const (
	// requestTimeout is short because the service is on the same host, and drops packets that are over its rate limit.
	requestTimeout = time.Second
	// maxBody is far above the largest real item, a list of maintenance events.
	maxBody = 64 << 10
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
type Client struct{ sdk *sdk.Client }

// New returns a client for the service at a URL. There is no default.
func New(endpoint string) (*Client, error) {
	if endpoint == "" {
		return nil, errors.New("imds: no endpoint")
	}
	return &Client{sdk.New(sdk.Options{
		Endpoint:          endpoint,
		ClientEnableState: sdk.ClientEnabled,
		// After one lost packet, the fallback would use IMDSv1 until further notice.
		EnableFallback: aws.FalseTernary,
		// The second attempt is for a revoked token. Callers poll, so they need no more.
		Retryer: retry.NewStandard(func(o *retry.StandardOptions) {
			o.MaxAttempts, o.RateLimiter = 2, ratelimit.None
			o.Backoff = retry.BackoffDelayerFunc(func(int, error) (time.Duration, error) { return 0, nil })
		}),
		DisableDefaultMaxBackoff: true,
		HTTPClient: transport{&http.Transport{ // with no proxy, whatever the environment says
			DialContext:            (&net.Dialer{Timeout: requestTimeout}).DialContext,
			MaxIdleConnsPerHost:    4,
			MaxResponseHeaderBytes: maxBody,
		}},
	})}, nil
}

// Item returns the text under /latest/meta-data/path, without surrounding space. Found is false for a 404.
func (c *Client) Item(ctx context.Context, path string) (text string, found bool, err error) {
	return read(ctx, path, func(ctx context.Context) (io.ReadCloser, error) {
		out, err := c.sdk.GetMetadata(ctx, &sdk.GetMetadataInput{Path: path})
		if err != nil {
			return nil, err
		}
		return out.Content, nil
	})
}

func read(ctx context.Context, path string, get func(context.Context) (io.ReadCloser, error)) (string, bool, error) {
	last := new(lastRequest)
	content, err := get(context.WithValue(ctx, lastRequestKey{}, last))
	if err != nil {
		if last.status == http.StatusNotFound && !last.forToken {
			return "", false, nil
		}
		return "", false, last.toError(path, err)
	}
	defer content.Close()
	body, err := io.ReadAll(content)
	if err != nil {
		return "", false, last.toError(path, err)
	}
	return strings.TrimSpace(string(body)), true, nil
}
