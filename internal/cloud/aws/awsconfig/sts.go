package awsconfig

import (
	"cmp"
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
)

// withSTSEndpoint has roles assumed at the endpoint that loaded will hold, unless STS has one of its own.
// The SDK makes its STS clients before it reads AWS_ENDPOINT_URL, and would send the pod's token past it.
func withSTSEndpoint(loaded *aws.Config) config.LoadOptionsFunc {
	return func(load *config.LoadOptions) error {
		load.WebIdentityRoleCredentialOptions = func(o *stscreds.WebIdentityRoleOptions) {
			if client, ok := o.Client.(*sts.Client); ok {
				o.Client = stsClient{client, loaded}
			}
		}
		load.AssumeRoleCredentialOptions = func(o *stscreds.AssumeRoleOptions) {
			if client, ok := o.Client.(*sts.Client); ok {
				o.Client = stsClient{client, loaded}
			}
		}
		return nil
	}
}

type stsClient struct {
	client *sts.Client
	loaded *aws.Config
}

func (c stsClient) setEndpoint(o *sts.Options) {
	o.BaseEndpoint = cmp.Or(o.BaseEndpoint, c.loaded.BaseEndpoint)
}

func (c stsClient) AssumeRole(ctx context.Context, in *sts.AssumeRoleInput, options ...func(*sts.Options)) (*sts.AssumeRoleOutput, error) {
	return c.client.AssumeRole(ctx, in, append(options, c.setEndpoint)...)
}

func (c stsClient) AssumeRoleWithWebIdentity(
	ctx context.Context, in *sts.AssumeRoleWithWebIdentityInput, options ...func(*sts.Options),
) (*sts.AssumeRoleWithWebIdentityOutput, error) {
	return c.client.AssumeRoleWithWebIdentity(ctx, in, append(options, c.setEndpoint)...)
}
