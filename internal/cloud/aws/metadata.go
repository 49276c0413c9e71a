package aws

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nodesteward/nodesteward/imds"
	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/cloud/aws/asg"
	"github.com/nodesteward/nodesteward/internal/departure"
)

// SpotWarning is all the time that EC2 gives before it takes a spot instance back.
const SpotWarning = 2 * time.Minute

// Terms translates EC2's words: a spot action, an event code or a target lifecycle state.
func Terms(n departure.Notice) departure.Terms {
	var impact departure.Impact
	switch n.Source {
	case departure.Spot:
		switch n.Kind {
		case "hibernate":
			return departure.Terms{Impact: departure.Suspends} // it begins at once
		case "stop":
			return departure.Terms{Impact: departure.Stops, Warning: SpotWarning}
		}
		return departure.Terms{Impact: departure.Terminates, Warning: SpotWarning}
	case departure.Maintenance:
		impact = departure.Stops // even system-maintenance may be work on the power, which reboots
	case departure.ASG:
		switch {
		case n.Kind == "Terminated", n.Kind == "Warmed:Terminated":
			impact = departure.Terminates
		case n.Kind == "Standby":
			impact = departure.SetsAside
		case strings.HasPrefix(n.Kind, "Warmed:"), n.Kind == asg.ReplacingRootVolume:
			impact = departure.Stops
		}
	}
	return departure.Terms{Impact: impact}
}

// metadata turns EC2's instance metadata into notices.
type metadata struct {
	client                  *imds.Client
	spotTime, rebalanceTime stableTime
	rootVolume              *rootVolume // nil without a hook
}

func (m *metadata) Sources() []cloud.Source {
	return []cloud.Source{
		{Names: []departure.Source{departure.Spot}, Interval: 250 * time.Millisecond, Read: m.spot},
		// With no lifecycle hook, a termination does not wait.
		{Names: []departure.Source{departure.ASG}, Interval: 2 * time.Second, Read: m.group},
		{Names: []departure.Source{departure.Maintenance}, Interval: 5 * time.Second, Read: m.maintenance},
		{Names: []departure.Source{departure.Rebalance}, Interval: 5 * time.Second, Read: m.rebalance},
	}
}

func (m *metadata) InstanceID(providerID string) string { return InstanceID(providerID) }

func (m *metadata) Identity(ctx context.Context) (cloud.Identity, error) {
	i, err := m.client.Identity(ctx)
	return cloud.Identity{
		ID: i.InstanceID, Type: i.InstanceType, Account: i.AccountID, Region: i.Region,
		Zone: i.Zone, PrivateIP: i.PrivateIP, Launched: i.Launched,
	}, readError(err)
}

func (m *metadata) Details(ctx context.Context) (d cloud.Details, _ error) {
	for path, field := range map[string]*string{
		"instance-life-cycle": &d.PurchaseOption, "local-hostname": &d.LocalHostname,
		"public-hostname": &d.PublicHostname, "public-ipv4": &d.PublicIP,
	} {
		text, _, err := m.client.Item(ctx, path)
		if err != nil {
			return d, readError(err)
		}
		*field = fmt.Sprintf("%.253s", text)
	}
	return d, nil
}

func (m *metadata) spot(ctx context.Context) (departure.Reading, error) {
	notice, err := m.client.Spot(ctx)
	if notice == nil {
		return departure.Reading{}, readError(err)
	}
	at := m.spotTime.stabilise(notice.Time)
	return departure.Only(departure.Notice{
		Source: departure.Spot, ID: fmt.Sprintf("%s-%d", notice.Action, at.Unix()), Kind: notice.Action, At: at,
	}), nil
}

func (m *metadata) rebalance(ctx context.Context) (departure.Reading, error) {
	at, err := m.client.Rebalance(ctx)
	if err != nil || at.IsZero() {
		return departure.Reading{}, readError(err)
	}
	at = m.rebalanceTime.stabilise(at)
	return departure.Only(departure.Notice{Source: departure.Rebalance, ID: fmt.Sprint(at.Unix()), At: at}), nil
}

func (m *metadata) maintenance(ctx context.Context) (departure.Reading, error) {
	events, err := m.client.Maintenance(ctx)
	reading := departure.Reading{Partial: err != nil}
	for _, e := range events {
		reading.Notices = append(reading.Notices, departure.Notice{
			Source: departure.Maintenance, ID: e.ID, Kind: e.Code, Detail: e.Description, At: e.NotBefore,
		})
	}
	return reading, readError(err)
}

func (m *metadata) group(ctx context.Context) (departure.Reading, error) {
	reading, err := m.targetState(ctx)
	if err == nil && len(reading.Notices) == 0 && m.rootVolume != nil {
		reading = m.rootVolume.amend(reading)
	}
	return reading, err
}

func (m *metadata) targetState(ctx context.Context) (departure.Reading, error) {
	state, err := m.client.TargetState(ctx)
	n := departure.Notice{Source: departure.ASG, ID: state, Kind: state}
	switch {
	case err != nil, state == "InService":
		return departure.Reading{}, readError(err)
	case Terms(n).Impact == departure.NoImpact:
		// No state yet, Detached, or one that is new: it asks for nothing, and withdraws nothing.
		return departure.Reading{Partial: true}, nil
	}
	return departure.Only(n), nil
}

func readError(err error) error {
	if failure, ok := errors.AsType[*imds.Error](err); ok {
		return cloud.ReadError{Cause: failure.Cause, Err: err}
	}
	return err
}

// stableTime keeps a notice's first time, and so its ID, while the time only drifts.
// EC2 calls its times approximate, and AWS's own mock works them out anew for each request.
type stableTime struct{ first, last time.Time }

func (s *stableTime) stabilise(t time.Time) time.Time {
	if t.Sub(s.last).Abs() > time.Minute {
		s.first = t
	}
	s.last = t
	return s.first
}
