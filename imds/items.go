package imds

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
)

// Identity is the part of the instance identity document that describes the machine.
type Identity struct {
	InstanceID   string `json:"instanceId"`
	InstanceType string `json:"instanceType"`
	AccountID    string `json:"accountId"`
	Region       string `json:"region"`
	Zone         string `json:"availabilityZone"`
	PrivateIP    string `json:"privateIp"`
	// Launched is reset by a stop and start.
	Launched time.Time `json:"pendingTime"`
}

// Identity reads the instance identity document.
func (c *Client) Identity(ctx context.Context) (Identity, error) {
	const path = "instance-identity/document"
	text, found, err := c.dynamicItem(ctx, path)
	if err != nil {
		return Identity{}, err
	}
	if !found {
		return Identity{}, malformed(path, errors.New("it is absent"))
	}
	var identity Identity
	if err := json.Unmarshal([]byte(text), &identity); err != nil {
		return Identity{}, malformed(path, err)
	}
	if identity.InstanceID == "" {
		return Identity{}, malformed(path, errors.New("it has no instanceId"))
	}
	return identity, nil
}

// parsed reads an item with parse. An absent item is the zero value.
func parsed[T any](ctx context.Context, c *Client, path string, parse func(string) (T, error)) (value T, err error) {
	text, found, err := c.Item(ctx, path)
	if !found {
		return value, err
	}
	value, err = parse(text)
	if err != nil {
		return value, malformed(path, err)
	}
	return value, nil
}

// SpotNotice says that EC2 is taking the instance back.
type SpotNotice struct {
	// Action is terminate, stop or hibernate.
	Action string
	// Time is approximate. It is zero if the notice has none that is readable.
	Time time.Time
}

// Spot returns the spot notice, or nil if there is none.
func (c *Client) Spot(ctx context.Context) (*SpotNotice, error) {
	return parsed(ctx, c, "spot/instance-action", parseSpot)
}

func parseSpot(text string) (*SpotNotice, error) {
	var body struct{ Action, Time string }
	if err := json.Unmarshal([]byte(text), &body); err != nil {
		return nil, err
	}
	switch body.Action {
	case "terminate", "stop", "hibernate":
	default:
		return nil, fmt.Errorf("unknown action %.40q", body.Action)
	}
	// A notice with an unreadable time still counts: the machine has about two minutes left.
	at, _ := time.Parse(time.RFC3339, body.Time)
	return &SpotNotice{Action: body.Action, Time: at}, nil
}

// Rebalance returns when EC2 found the instance to be at a raised risk of interruption, or zero if it has not.
func (c *Client) Rebalance(ctx context.Context) (time.Time, error) {
	return parsed(ctx, c, "events/recommendations/rebalance", parseRebalance)
}

func parseRebalance(text string) (time.Time, error) {
	var body struct{ NoticeTime time.Time }
	err := json.Unmarshal([]byte(text), &body)
	if err == nil && body.NoticeTime.IsZero() {
		err = errors.New("it has no noticeTime")
	}
	return body.NoticeTime, err
}

// Event is scheduled maintenance.
type Event struct {
	ID string
	// Code is such as instance-stop or system-reboot.
	Code        string
	Description string
	NotBefore   time.Time
}

// Maintenance returns the events that are neither completed nor cancelled.
// If only some entries are unreadable, it returns the others together with the error.
func (c *Client) Maintenance(ctx context.Context) ([]Event, error) {
	return parsed(ctx, c, "events/maintenance/scheduled", parseEvents)
}

const (
	// eventLayout takes days with or without a leading zero.
	eventLayout = "2 Jan 2006 15:04:05 GMT"
	// maxEvents keeps a broken service from filling the Node's annotations. An instance has one or two.
	maxEvents = 16
)

func parseEvents(text string) (events []Event, firstErr error) {
	var entries []json.RawMessage
	if err := json.Unmarshal([]byte(text), &entries); err != nil {
		return nil, err
	}
	if entries == nil {
		return nil, errors.New("it is no list")
	}
	for i, entry := range entries {
		event, err := parseEvent(entry)
		if event != nil && len(events) == maxEvents {
			event, err = nil, fmt.Errorf("only %d events are read", maxEvents)
		}
		if event != nil {
			events = append(events, *event)
		} else if err != nil && firstErr == nil {
			firstErr = fmt.Errorf("entry %d: %w", i+1, err)
		}
	}
	return events, firstErr
}

func parseEvent(entry []byte) (*Event, error) {
	var body struct{ EventID, Code, State, Description, NotBefore string }
	if err := json.Unmarshal(entry, &body); err != nil {
		return nil, err
	}
	switch strings.ToLower(body.State) {
	case "completed", "canceled", "cancelled":
		return nil, nil
	}
	notBefore, err := time.Parse(eventLayout, body.NotBefore)
	if err != nil || body.Code == "" {
		return nil, fmt.Errorf("it needs a Code and a NotBefore such as %q", "4 Mar 2031 06:00:00 GMT")
	}
	if body.EventID == "" {
		body.EventID = body.Code
	}
	return &Event{
		ID: fmt.Sprintf("%.64s", body.EventID), Code: fmt.Sprintf("%.64s", body.Code),
		Description: fmt.Sprintf("%.256s", body.Description), NotBefore: notBefore,
	}, nil
}

// TargetState returns the steady state that the Auto Scaling group is moving the instance to,
// such as InService or Warmed:Stopped, or "" if it has never moved it.
func (c *Client) TargetState(ctx context.Context) (string, error) {
	return parsed(ctx, c, "autoscaling/target-lifecycle-state", parseTargetState)
}

func parseTargetState(text string) (string, error) {
	invalid := func(r rune) bool { return r != ':' && (r < 'A' || r > 'Z') && (r < 'a' || r > 'z') }
	if text == "" || len(text) > 64 || strings.ContainsFunc(text, invalid) {
		return "", fmt.Errorf("%.40q is no lifecycle state", text)
	}
	return text, nil
}
