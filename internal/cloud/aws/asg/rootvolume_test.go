package asg

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodesteward/nodesteward/internal/cloud/aws/awsconfig"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
)

func TestTheStateIsPolledOnlyWhereARootVolumeCanBeReplaced(t *testing.T) {
	for name, c := range map[string]struct {
		overrides      []string
		state          string
		timeout, every time.Duration
	}{
		"a plain group":             {},
		"an override with no image": {overrides: []string{"ami-1", ""}},
		"half the timeout":          {overrides: []string{"ami-1"}, timeout: 5 * time.Minute, every: 150 * time.Second},
		"the shortest timeout":      {overrides: []string{"ami-1"}, timeout: 30 * time.Second, every: time.Minute},
		"the longest timeout":       {overrides: []string{"ami-1"}, timeout: 2 * time.Hour, every: 10 * time.Minute},
		"a replacement under way":   {state: "ReplacingRootVolume:Wait", every: time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			cloud := awsfake.ForTest(t)
			cloud.Setenv(t)
			cloud.AddGroup(awsfake.Group{Name: "workers", Hooks: []awsfake.Hook{{Name: "ours", Heartbeat: c.timeout}}, Overrides: c.overrides}, "i-1")
			if c.state != "" {
				cloud.SetState("i-1", c.state)
			}
			cfg, err := awsconfig.Load(t.Context(), "", "us-east-1")
			if err != nil {
				t.Fatal(err)
			}
			group := New(func(context.Context) (awsconfig.Instance, error) {
				return awsconfig.Instance{ID: "i-1", Config: cfg}, nil
			}, "ours")
			if _, err := group.Probe(t.Context(), true); err != nil {
				t.Fatal(err)
			}

			synctest.Test(t, func(t *testing.T) {
				last, calls := time.Now(), 0
				group.source = func(context.Context) (awsconfig.Instance, error) {
					if pause := time.Since(last); pause > c.every || pause < c.every*4/5 {
						t.Errorf("a call after %s", pause)
					}
					last, calls = time.Now(), calls+1
					return awsconfig.Instance{}, errors.New("throttled")
				}
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				group.WatchRootVolume(ctx)
				if (calls > 0) != (c.every > 0) {
					t.Errorf("%d calls in an hour", calls)
				}
			})
		})
	}
}
