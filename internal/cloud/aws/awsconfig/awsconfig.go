// Package awsconfig sets up the AWS SDK for an agent that has a deadline to keep.
package awsconfig

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	awsretry "github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/smithy-go/logging"

	"github.com/nodesteward/nodesteward/internal/retry"
)

const (
	attemptTimeout  = 10 * time.Second
	metadataTimeout = 2 * time.Second
	maxBackoff      = 2 * time.Second
)

// Instance is this machine, and the means to call AWS about it.
type Instance struct {
	ID        string
	Addresses []string
	Config    aws.Config
}

// Source gives the Instance. It fails while the machine's identity is unknown.
type Source func(context.Context) (Instance, error)

// Load reads the SDK's usual settings. Instance-role credentials come from imdsURL,
// and are not asked for if it is empty. An empty region leaves the choice to AWS_REGION.
func Load(ctx context.Context, imdsURL, region string) (aws.Config, error) {
	client := awshttp.NewBuildableClient().WithTimeout(attemptTimeout).
		WithTransportOptions(func(t *http.Transport) { t.Proxy = proxyUnlessLocal })
	var cfg aws.Config
	cfg, err := config.LoadDefaultConfig(ctx,
		config.WithRegion(region),
		config.WithHTTPClient(client),
		config.WithLogger(logging.Nop{}),
		config.WithRetryer(newRetryer),
		// AWS_DEFAULTS_MODE=auto would ask the metadata service at its default address.
		config.WithDefaultsMode(aws.DefaultsModeStandard),
		config.WithEC2RoleCredentialOptions(func(o *ec2rolecreds.Options) { o.Client = metadataClient(imdsURL) }),
		withSTSEndpoint(&cfg),
	)
	if err != nil {
		return aws.Config{}, fmt.Errorf("load the AWS settings: %w", err)
	}
	if cfg.Region == "" {
		return aws.Config{}, retry.Permanent(errors.New("the AWS region is unknown: set AWS_REGION"))
	}
	cfg.Credentials = &heldCredentials{source: cfg.Credentials}
	return cfg, nil
}

func newRetryer() aws.Retryer {
	return awsretry.NewStandard(func(o *awsretry.StandardOptions) {
		o.MaxBackoff = maxBackoff
		o.Backoff = awsretry.NewExponentialJitterBackoff(maxBackoff)
		// The retry quota refills only on success, so an outage would use up the retries of the drain after it.
		o.RateLimiter = ratelimit.None
	})
}

// WithoutThrottleRetries is for callers that back off by themselves. All of an account's
// nodes share one allowance in a Region, and the SDK would make three calls of each throttled one.
func WithoutThrottleRetries(cfg aws.Config) aws.Config {
	cfg.Retryer = func() aws.Retryer { return unlessThrottled{newRetryer()} }
	return cfg
}

type unlessThrottled struct{ aws.Retryer }

func (r unlessThrottled) IsErrorRetryable(err error) bool {
	return !awsretry.IsErrorThrottles(awsretry.DefaultThrottles).IsErrorThrottle(err).Bool() && r.Retryer.IsErrorRetryable(err)
}

func metadataClient(endpoint string) ec2rolecreds.GetMetadataAPIClient {
	if endpoint == "" {
		return noMetadata{}
	}
	return imds.New(imds.Options{
		Endpoint:   endpoint,
		HTTPClient: &http.Client{Timeout: metadataTimeout, Transport: &http.Transport{IdleConnTimeout: time.Minute}},
	})
}

type noMetadata struct{}

func (noMetadata) GetMetadata(context.Context, *imds.GetMetadataInput, ...func(*imds.Options)) (*imds.GetMetadataOutput, error) {
	return nil, retry.Permanent(errors.New("no credentials are configured, and --imds-endpoint is none"))
}

// proxyUnlessLocal keeps the node's own credential service (EKS Pod Identity) away from HTTP_PROXY.
func proxyUnlessLocal(r *http.Request) (*url.URL, error) {
	if ip, err := netip.ParseAddr(r.URL.Hostname()); err == nil && (ip.IsLinkLocalUnicast() || ip.Is6() && ip.IsPrivate()) {
		return nil, nil
	}
	return http.ProxyFromEnvironment(r)
}
