package gce

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
)

const (
	preemptedKey = "instance/preempted"
	eventKey     = "instance/maintenance-event"
	upcomingKey  = "instance/upcoming-maintenance"
	detailsKey   = "instance/shutdown-details/"

	// longPoll is short, because a connection that has gone silent is noticed only when the answer is overdue.
	longPoll = 5 * time.Second
	// preemptedShutdown is the most that a preempted VM gets for its shutdown.
	preemptedShutdown = 30 * time.Second
	// terminateWarning is how long ahead maintenance-event announces a stop.
	terminateWarning = time.Hour
)

// The kinds of notice. The first three are values of maintenance-event.
const (
	migrates   = "MIGRATE_ON_HOST_MAINTENANCE"
	terminates = "TERMINATE_ON_HOST_MAINTENANCE"
	shutsDown  = "SHUTDOWN_ON_HOST_MAINTENANCE"
	preempted  = "preempted"
	upcoming   = "upcoming-maintenance"
	// pendingStop is the value of stop-state during a graceful shutdown.
	pendingStop = "PENDING_STOP"
)

// terms never says Terminates. The metadata does not tell whether a preempted VM is stopped or deleted,
// and a managed instance group gives the next VM the same name, so the Node may be needed again.
func (c Config) terms(n departure.Notice) departure.Terms {
	switch n.Kind {
	case preempted:
		// After a notice, the pods are to be gone when the shutdown begins. Without one, the shutdown is all the time there is.
		return departure.Terms{
			Impact: departure.Stops, Warning: max(c.PreemptionNotice, preemptedShutdown), ShutsDown: c.PreemptionNotice == 0,
		}
	case terminates, shutsDown, upcoming:
		return departure.Terms{Impact: departure.Stops, Warning: terminateWarning}
	case pendingStop:
		return departure.Terms{Impact: departure.Stops, Warning: shutdownLimit}
	case migrates:
		return departure.Terms{Impact: departure.Suspends}
	}
	return departure.Terms{}
}

func (m *metadata) Sources() []cloud.Source {
	return []cloud.Source{
		m.watch(departure.Spot, preemptedKey, m.parsePreempted),
		m.watch(departure.Maintenance, eventKey, m.parseEvent),
		{Names: []departure.Source{departure.Maintenance}, Interval: 5 * time.Second, Read: (&calendar{metadata: m}).read},
		{Names: []departure.Source{departure.Maintenance}, Interval: 5 * time.Second, Read: m.readGracefulShutdown},
	}
}

// watch returns a source whose reads wait for a key to change. The first read, and the one after a failure, do not wait.
func (m *metadata) watch(name departure.Source, key string, parse func(string) (departure.Reading, error)) cloud.Source {
	var etag string
	read := func(ctx context.Context) (departure.Reading, error) {
		request := cloud.Request{Path: root + key}
		if etag != "" {
			request.Wait = longPoll
			request.Query = fmt.Sprintf("wait_for_change=true&timeout_sec=%.0f&last_etag=%s", longPoll.Seconds(), url.QueryEscape(etag))
		}
		etag = ""
		reply, err := m.client.Do(ctx, request)
		if err != nil {
			return departure.Reading{}, err
		}
		reading, err := parse(string(reply.Body))
		if err == nil {
			etag = reply.ETag
		}
		return reading, err
	}
	return cloud.Source{Names: []departure.Source{name}, Interval: 100 * time.Millisecond, Pause: 250 * time.Millisecond, Read: read}
}

func (m *metadata) parsePreempted(value string) (departure.Reading, error) {
	switch value {
	case "FALSE":
		return departure.Reading{}, nil
	case "TRUE":
		return departure.Only(departure.Notice{Source: departure.Spot, ID: preempted + "-" + m.boot, Kind: preempted}), nil
	}
	return departure.Reading{}, cloud.Malformed(preemptedKey, "want TRUE or FALSE")
}

func (m *metadata) parseEvent(value string) (departure.Reading, error) {
	switch value {
	case "NONE":
		return departure.Reading{}, nil
	case migrates, terminates, shutsDown:
		return departure.Only(departure.Notice{Source: departure.Maintenance, ID: value + "-" + m.boot, Kind: value}), nil
	}
	return departure.Reading{}, cloud.Malformed(eventKey, "want NONE, or a known kind of host maintenance")
}

// readGracefulShutdown finds a stop or a deletion that waits for up to an hour. The key is absent where the VM has that turned off.
func (m *metadata) readGracefulShutdown(ctx context.Context) (departure.Reading, error) {
	reply, err := m.client.Do(ctx, cloud.Request{Path: root + detailsKey, Query: "recursive=true&alt=json"})
	if reply.Status == http.StatusNotFound {
		return departure.Reading{}, nil
	} else if err != nil {
		return departure.Reading{}, err
	}
	var details struct {
		StopState, RequestTimestamp string
		// MaxDuration is in seconds, and is dropped once the state is STOPPING.
		MaxDuration json.RawMessage
	}
	if json.Unmarshal(reply.Body, &details) != nil {
		return departure.Reading{}, cloud.Malformed(detailsKey, "want a JSON object")
	}
	if details.StopState != pendingStop && details.StopState != "STOPPING" {
		return departure.Reading{}, nil
	}
	// If its end cannot be read, the notice has only the time of an ordinary shutdown.
	n := departure.Notice{Source: departure.Maintenance, ID: pendingStop + "-" + m.boot, Kind: pendingStop}
	seconds, err := strconv.Atoi(strings.Trim(string(details.MaxDuration), `"s`))
	if asked, ok := cloud.ParseTime(details.RequestTimestamp); ok && err == nil {
		n.At = asked.Add(time.Duration(seconds) * time.Second)
	}
	return departure.Only(n), nil
}

// calendar reads the maintenance that some machine types announce days ahead.
type calendar struct {
	*metadata
	// last is nil until the key has had a value.
	last *departure.Reading
}

func (c *calendar) read(ctx context.Context) (departure.Reading, error) {
	keys := reader{metadata: c.metadata}
	switch policy := keys.required(ctx, "instance/scheduling/on-host-maintenance"); policy {
	case "MIGRATE":
		return departure.Reading{}, nil
	case "TERMINATE":
	default:
		return departure.Reading{}, cmp.Or(keys.err,
			cloud.Malformed("instance/scheduling/on-host-maintenance", "want MIGRATE or TERMINATE"))
	}
	reply, err := c.client.Do(ctx, cloud.Request{Path: root + upcomingKey, Query: "alt=json"})
	if hasNothingYet(reply) {
		if c.last == nil {
			return departure.Reading{Partial: c.mayBeInForce()}, nil
		}
		return *c.last, nil
	}
	if err != nil {
		return departure.Reading{}, err
	}
	reading, err := parseUpcoming(reply.Body)
	if err == nil {
		c.last = &reading
	}
	return reading, err
}

// mayBeInForce reports whether an earlier agent may have stored a window since the VM booted.
func (c *calendar) mayBeInForce() bool {
	n := c.node.Node()
	if n == nil {
		return true
	}
	record, _ := departure.Decode[departure.Record](n.Annotations, departure.RecordAnnotation)
	return record != nil && slices.ContainsFunc(record.Notices, func(held departure.Notice) bool {
		return held.Kind == upcoming && held.BootID == n.Status.NodeInfo.BootID
	})
}

// hasNothingYet recognises a VM that lacks the key, or has never had a notification. That is no fault, and no cancellation.
func hasNothingYet(reply cloud.Reply) bool {
	var body struct{ Error string }
	return reply.Status == http.StatusNotFound ||
		reply.Status == http.StatusServiceUnavailable && json.Unmarshal(reply.Body, &body) == nil && body.Error != ""
}

func parseUpcoming(body []byte) (departure.Reading, error) {
	if text := string(body); text == "NONE" || text == `"NONE"` {
		return departure.Reading{}, nil
	}
	// Google documents both spellings.
	var window struct {
		Snake string `json:"window_start_time"`
		Camel string `json:"windowStartTime"`
	}
	err := json.Unmarshal(body, &window)
	start, ok := cloud.ParseTime(cmp.Or(window.Snake, window.Camel))
	if err != nil || !ok {
		return departure.Reading{}, cloud.Malformed(upcomingKey, "want NONE, or JSON with the window's start")
	}
	return departure.Only(departure.Notice{
		Source: departure.Maintenance, ID: fmt.Sprintf("%s-%d", upcoming, start.Unix()), Kind: upcoming, At: start,
	}), nil
}
