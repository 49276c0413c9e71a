package awsconfig

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// heldCredentials falls back on the last credentials while they are valid. Once the kubelet has
// stopped, nothing renews the service account token that new ones are traded for.
type heldCredentials struct {
	source aws.CredentialsProvider
	last   atomic.Pointer[aws.Credentials]
}

func (h *heldCredentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	fresh, err := h.source.Retrieve(ctx)
	if err == nil {
		h.last.Store(&fresh)
		return fresh, nil
	}
	if last := h.last.Load(); last != nil && !last.Expired() {
		return *last, nil
	}
	return aws.Credentials{}, err
}

// Prefetch makes a Config from Load hold credentials that are valid until the given time.
// If it cannot, those it had stay in use.
func Prefetch(ctx context.Context, cfg aws.Config, until time.Time) error {
	lasts := func(c aws.Credentials) bool { return !c.CanExpire || c.Expires.After(until) }
	held, err := cfg.Credentials.Retrieve(ctx)
	if err == nil && !lasts(held) {
		if h, ok := cfg.Credentials.(*heldCredentials); ok {
			if cache, ok := h.source.(*aws.CredentialsCache); ok {
				cache.Invalidate()
			}
		}
		held, err = cfg.Credentials.Retrieve(ctx)
	}
	if err != nil {
		return Explain("get AWS credentials", err)
	}
	if !lasts(held) {
		return fmt.Errorf("the AWS credentials expire at %s, before %s",
			held.Expires.UTC().Format(time.RFC3339), until.UTC().Format(time.RFC3339))
	}
	return nil
}
