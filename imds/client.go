// Package imds reads EC2's instance metadata into typed values, over IMDSv2.
//
// An item that is absent is a nil or empty result. Every other failure is an *Error, so that an
// outage never reads as "no notice".
package imds

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	sdk "github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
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

// Client reads one metadata service through the AWS SDK. It is safe for concurrent use.
type Client struct{ sdk *sdk.Client }

// New returns a client for the service at a URL. There is no default.
func New(endpoint string) (*Client, error) {
	if endpoint == "" {
		return nil, errors.New("imds: no endpoint")
	}
	return &Client{sdk.New(sdk.Options{
		Endpoint:       endpoint,
		EnableFallback: aws.FalseTernary, // to IMDSv1
		// AWS_EC2_METADATA_DISABLED is meant for credentials, and must not hide notices.
		ClientEnableState:        sdk.ClientEnabled,
		HTTPClient:               newTransport(),
		DisableDefaultTimeout:    true,
		Retryer:                  retry.NewStandard(retryOnlyForANewToken),
		DisableDefaultMaxBackoff: true,
	})}, nil
}

// retryOnlyForANewToken tries once more, at once, after a token has been refused. Callers poll, so they need no more.
func retryOnlyForANewToken(o *retry.StandardOptions) {
	o.MaxAttempts = 2
	o.Retryables = []retry.IsErrorRetryable{retry.RetryableError{}} // the SDK marks a 401 so
	o.Backoff = retry.BackoffDelayerFunc(func(int, error) (time.Duration, error) { return 0, nil })
	o.RateLimiter = ratelimit.None
}

// Item returns the text under /latest/meta-data/path, without surrounding space. Found is false for a 404.
func (c *Client) Item(ctx context.Context, path string) (text string, found bool, err error) {
	return read(ctx, path, func(ctx context.Context) (io.Reader, error) {
		out, err := c.sdk.GetMetadata(ctx, &sdk.GetMetadataInput{Path: path})
		if err != nil {
			return nil, err
		}
		return out.Content, nil
	})
}

// dynamicItem is Item for /latest/dynamic/path.
func (c *Client) dynamicItem(ctx context.Context, path string) (text string, found bool, err error) {
	return read(ctx, path, func(ctx context.Context) (io.Reader, error) {
		out, err := c.sdk.GetDynamicData(ctx, &sdk.GetDynamicDataInput{Path: path})
		if err != nil {
			return nil, err
		}
		return out.Content, nil
	})
}

// read makes one call of the SDK, and tells an absent item from a failure.
func read(ctx context.Context, path string, call func(context.Context) (io.Reader, error)) (text string, found bool, err error) {
	var last outcome
	content, err := call(context.WithValue(ctx, outcomeKey{}, &last))
	switch {
	case err == nil && last.status == http.StatusOK:
		body, err := io.ReadAll(content)
		return string(body), err == nil, err
	case last.status == http.StatusNotFound && !last.forToken:
		return "", false, nil
	case last == outcome{}: // no request was sent
		last.err = err
	}
	return "", false, last.toError(path)
}
