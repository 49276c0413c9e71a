package azure

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
)

const (
	eventsPath = "/metadata/scheduledevents"
	// The newer version adds rebalance recommendations, and is not found where Azure does not offer it.
	eventsQuery, olderEventsQuery = "api-version=2024-07-09", "api-version=2020-07-01"
	// firstCall is how long the call that turns Scheduled Events on may take.
	firstCall = 2 * time.Minute
	// staysListed is how long an event may be listed as started. Azure gives 10 minutes as usual.
	staysListed = 15 * time.Minute
	// deallocates is added to the kind of a preemption that leaves the VM able to start again.
	deallocates = ":Deallocate"
)

// sources has each EventType of this api-version.
var sources = map[string]departure.Source{
	"Preempt": departure.Spot, "Terminate": departure.ASG, "SpotRebalanceRecommendation": departure.Rebalance,
	"Reboot": departure.Maintenance, "Redeploy": departure.Maintenance, "Freeze": departure.Maintenance,
}

// terms gives a preemption no Warning: it has no more time than NotBefore says, which can be under the promised 30 s.
func terms(n departure.Notice) departure.Terms {
	switch n.Kind {
	case "Preempt":
		return departure.Terms{Impact: departure.Terminates, LongestWarning: 5 * time.Minute}
	case "Preempt" + deallocates:
		return departure.Terms{Impact: departure.Stops, LongestWarning: 5 * time.Minute}
	case "Terminate":
		return departure.Terms{Impact: departure.Terminates}
	case "Reboot", "Redeploy":
		return departure.Terms{Impact: departure.Stops}
	case "Freeze":
		return departure.Terms{Impact: departure.Suspends}
	}
	return departure.Terms{}
}

// event is one entry of Scheduled Events.
type event struct {
	EventID, EventType, EventStatus, NotBefore, Description string
	Resources                                               []string

	// at is NotBefore, or zero once the event has started.
	at time.Time
}

func (m *metadata) notices(ctx context.Context) (departure.Reading, error) {
	vm, events, err := m.events(ctx)
	reading := departure.Reading{Partial: err != nil}
	for _, e := range m.tracker.track(events, reading.Partial, time.Now()) {
		n := departure.Notice{
			Source: sources[e.EventType], ID: e.EventID, Kind: e.EventType, Detail: fmt.Sprintf("%.200s", e.Description), At: e.at,
		}
		if n.Source == departure.Spot && !vm.deletedOnEviction {
			n.Kind += deallocates
		}
		reading.Notices = append(reading.Notices, n)
	}
	return reading, err
}

// events returns those that list this VM, beside an error if it could read only some.
func (m *metadata) events(ctx context.Context) (instance, []event, error) {
	vm, err := m.instance(ctx)
	if err != nil {
		return vm, nil, err
	}
	request := cloud.Request{Path: eventsPath, Query: m.eventsQuery()}
	if !m.enabled.Load() {
		request.Wait = firstCall
	}
	reply, err := m.call(ctx, request)
	if (reply.Status == http.StatusNotFound || reply.Status == http.StatusBadRequest) && request.Query == eventsQuery {
		m.older.Store(true)
		return m.events(ctx)
	}
	if err != nil {
		return vm, nil, err
	}
	m.enabled.Store(true)
	events, err := parseEvents(reply.Body, vm.name)
	return vm, events, err
}

func (m *metadata) eventsQuery() string {
	if m.older.Load() {
		return olderEventsQuery
	}
	return eventsQuery
}

// parseEvents leaves out the events of the VM's peers, which every member of a placement group sees.
func parseEvents(body []byte, name string) (own []event, err error) {
	var document struct{ Events []json.RawMessage }
	if json.Unmarshal(body, &document) != nil || document.Events == nil {
		return nil, cloud.Malformed(eventsPath, "want JSON with a list of Events")
	}
	for _, entry := range document.Events {
		var e event
		if json.Unmarshal(entry, &e) != nil || e.Resources == nil {
			err = cloud.Malformed(eventsPath, "an event is unreadable")
			continue
		}
		if !slices.ContainsFunc(e.Resources, func(listed string) bool { return strings.EqualFold(listed, name) }) {
			continue
		}
		started := e.EventStatus == "Started"
		if !started {
			e.at, _ = cloud.ParseTime(e.NotBefore)
		}
		switch source := sources[e.EventType]; {
		case source == "" || e.EventID == "" || len(e.EventID) > 100:
			err = cloud.Malformed(eventsPath, "an event has no known EventType, or no EventId")
		// A recommendation is only advice, and its time, if it has one, is no deadline.
		case source == departure.Rebalance:
			e.at = time.Time{}
			own = append(own, e)
		// A preemption whose time is unreadable is due now. No other event is that urgent.
		case e.at.IsZero() && !started && source != departure.Spot:
			err = cloud.Malformed(eventsPath, "a scheduled event has no readable NotBefore")
		default:
			own = append(own, e)
		}
	}
	return own, err
}

// tracker gives each started event a time, because Azure then blanks NotBefore.
type tracker struct {
	booted time.Time
	// times is by EventId. It is zero for an event that is over.
	times map[string]time.Time
}

// track returns the events that still concern the VM. A started one is due from when it was first seen so.
func (t *tracker) track(events []event, partial bool, now time.Time) (current []event) {
	before := t.times
	if !partial || before == nil {
		t.times = map[string]time.Time{}
	}
	for _, e := range events {
		last, known := before[e.EventID]
		switch {
		case !e.at.IsZero():
		case known && last.IsZero():
		// The reboot that the VM has just come back from is still listed. So is the one after a host's failure.
		case !known && sources[e.EventType] == departure.Maintenance && now.Sub(t.booted) < staysListed:
		default:
			e.at = departure.Earliest(last, now)
		}
		t.times[e.EventID] = e.at
		if !e.at.IsZero() {
			current = append(current, e)
		}
	}
	return current
}

// approve reads the event again first, because an approval starts it for every VM that it lists, drained or not.
func (m *metadata) approve(ctx context.Context, n departure.Notice) error {
	_, events, err := m.events(ctx)
	i := slices.IndexFunc(events, func(e event) bool { return e.EventID == n.ID })
	switch {
	case i < 0 && err != nil:
		return err
	case i < 0 || events[i].EventStatus != "Scheduled":
		return cloud.NotApproved("it is no longer scheduled")
	case len(events[i].Resources) > 1:
		return cloud.NotApproved("it also lists other machines, which may not be drained")
	}
	type start struct {
		EventID string `json:"EventId"`
	}
	body, err := json.Marshal(struct{ StartRequests []start }{[]start{{n.ID}}})
	if err == nil {
		_, err = m.call(ctx, cloud.Request{Path: eventsPath, Query: m.eventsQuery(), Body: body})
	}
	return err
}
