package azure

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab/cloudfake"
)

var t0 = time.Date(2031, 3, 4, 10, 0, 0, 0, time.UTC)

const (
	notBefore = "Tue, 04 Mar 2031 10:00:00 GMT"
	compute   = `{"compute":{"vmId":"id","name":"x_1","resourceId":"/subscriptions/S/resourceGroups/G/providers/Microsoft.Compute/virtualMachines/x_1"%s}}`
)

func entry(kind, status, at, resources string) string {
	return fmt.Sprintf(`{"EventId":"E","EventStatus":%q,"EventType":%q,"ResourceType":"VirtualMachine","Resources":[%s],"NotBefore":%q,"DurationInSeconds":-1}`,
		status, kind, resources, at)
}

func document(entries ...string) string {
	return `{"DocumentIncarnation":32,"Events":[` + strings.Join(entries, ",") + `]}`
}

func TestParseEvents(t *testing.T) {
	reboot := entry("Reboot", "Scheduled", notBefore, `"x_1"`)
	for name, test := range map[string]struct {
		body      string
		want      []time.Time
		malformed bool
	}{
		"none":                       {body: document()},
		"its own":                    {body: document(reboot), want: []time.Time{t0}},
		"among peers, in other case": {body: document(entry("Redeploy", "Scheduled", notBefore, `"x_0","X_1"`)), want: []time.Time{t0}},
		"a longer name, or the host": {body: document(entry("Reboot", "Scheduled", notBefore, `"x_10","x000001"`))},
		"a peer's odd event":         {body: document(entry("Melt", "Scheduled", "soon", `"x_2"`))},
		"the time of Azure's mock":   {body: document(entry("Reboot", "Scheduled", "2031-03-04T11:00:00+01:00", `"x_1"`)), want: []time.Time{t0}},
		"started":                    {body: document(entry("Reboot", "Started", "", `"x_1"`)), want: []time.Time{{}}},
		"a preemption with no time":  {body: document(entry("Preempt", "Scheduled", "soon", `"x_1"`)), want: []time.Time{{}}},
		"a reboot with no time":      {body: document(entry("Reboot", "Scheduled", "", `"x_1"`)), malformed: true},
		"an unknown type":            {body: document(entry("Melt", "Scheduled", notBefore, `"x_1"`)), malformed: true},
		"a bad entry hides no other": {body: document(`{"Resources":7}`, `null`, reboot), want: []time.Time{t0}, malformed: true},
		"empty":                      {malformed: true},
		"no list":                    {body: `{"error":"Too many requests"}`, malformed: true},
		"null":                       {body: `{"Events":null}`, malformed: true},
		"cut short":                  {body: document(reboot)[:60], malformed: true},
	} {
		events, err := parseEvents([]byte(test.body), "x_1")
		var got []time.Time
		for _, e := range events {
			got = append(got, e.at)
		}
		if fmt.Sprint(got) != fmt.Sprint(test.want) || errors.As(err, new(cloud.ReadError)) != test.malformed {
			t.Errorf("%s: got %v and the error %v", name, got, err)
		}
	}
}

func TestAStartedEventIsDueFromFirstSight(t *testing.T) {
	const over = -1
	for name, test := range map[string]struct {
		kind   string
		uptime time.Duration
		// scheduled, if set, is the time that the event named before it started, a minute after t0.
		scheduled, want time.Duration
	}{
		"approved early":               {"Reboot", time.Minute, 15 * time.Minute, time.Minute},
		"at its time":                  {"Reboot", time.Hour, time.Second, time.Second},
		"with no warning":              {"Reboot", time.Hour, 0, time.Minute},
		"left over from the last boot": {"Redeploy", time.Minute, 0, over},
		"a young VM is preempted":      {"Preempt", time.Minute, 0, time.Minute},
	} {
		tr := tracker{booted: t0.Add(-test.uptime)}
		if test.scheduled != 0 {
			tr.track([]event{{EventID: "E", EventType: test.kind, at: t0.Add(test.scheduled)}}, false, t0)
		}
		for _, after := range []time.Duration{time.Minute, time.Hour} {
			tr.track(nil, true, t0.Add(after)) // a failed read forgets nothing
			got := time.Duration(over)
			for _, e := range tr.track([]event{{EventID: "E", EventType: test.kind}}, false, t0.Add(after)) {
				got = e.at.Sub(t0)
			}
			if got != test.want {
				t.Errorf("%s: after %s it is due at %s, want %s", name, after, got, test.want)
			}
		}
	}
}

func TestParseInstance(t *testing.T) {
	for fields, want := range map[string]string{
		`,"location":"EastUS2","zone":"3","priority":"Spot","evictionPolicy":"Delete"`: "eastus2-3 spot true",
		`,"location":"westus","zone":"","priority":"Low","evictionPolicy":""`:          " spot false",
		`,"priority":"Regular"`: " on-demand false",
	} {
		vm, err := parseInstance(fmt.Appendf(nil, compute, fields))
		if got := fmt.Sprint(vm.Zone, " ", vm.PurchaseOption, " ", vm.deletedOnEviction); got != want || err != nil {
			t.Errorf("%s: got %q (%v), want %q", fields, got, err, want)
		}
		if named := new(metadata).InstanceID("azure:///subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachines/x_1"); named != vm.Path {
			t.Errorf("the providerID names %q, and the metadata %q", named, vm.Path)
		}
	}
	for _, body := range []string{"", "{}", "<html>", `{"compute":{"name":"x_1"}}`} {
		if _, err := parseInstance([]byte(body)); !errors.As(err, new(cloud.ReadError)) {
			t.Errorf("%q gives %v", body, err)
		}
	}
}

func TestCallsStayUnderTheRateLimit(t *testing.T) {
	t.Parallel()
	for priority, least := range map[string]time.Duration{"Spot": 1900 * time.Millisecond, "Regular": 2900 * time.Millisecond} {
		service := cloudfake.NewAzure(t)
		service.ChangeVM(func(vm *cloudfake.VM) { vm.Priority, vm.Recommends = priority, true })
		read := New(Config{MetadataURL: service.URL}, nil).Machine.Metadata.(*metadata).events
		start := time.Now()
		var calls sync.WaitGroup
		for range 4 {
			calls.Go(func() { _, _, _ = read(t.Context()) })
		}
		calls.Wait()
		if n, took := service.Requests(cloudfake.InstancePath)+service.Requests(cloudfake.EventsPath), time.Since(start); n != 5 || took < least {
			t.Errorf("%s: %d calls took %s; want 5, in %s or more", priority, n, took, least)
		}
	}
}

func TestTheFirstCallForEventsMayBeSlow(t *testing.T) {
	t.Parallel()
	service := cloudfake.NewAzure(t)
	service.Fail(cloudfake.EventsPath, func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(6 * time.Second) // longer than any later call may take
		cloudfake.Reply(http.StatusOK, document())(w, r)
	})
	if _, err := New(Config{MetadataURL: service.URL}, nil).Machine.Metadata.Sources()[0].Read(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestApproveNeedsAFreshListing(t *testing.T) {
	t.Parallel()
	service := cloudfake.NewAzure(t)
	approve, n := New(Config{MetadataURL: service.URL, ApproveEvents: true}, nil).Approve, departure.Notice{ID: "E"}
	if err := approve(t.Context(), n); !errors.As(err, new(cloud.NotApproved)) {
		t.Errorf("an event that is not listed gives %v", err)
	}
	service.SetEvents(cloudfake.Event{ID: "E", Type: "Terminate", NotBefore: t0})
	service.Fail(cloudfake.EventsPath, cloudfake.HTML(http.StatusOK))
	if err := approve(t.Context(), n); !errors.As(err, new(cloud.ReadError)) {
		t.Errorf("an unreadable list gives %v", err)
	}
	service.Heal()
	if err := approve(t.Context(), n); err != nil {
		t.Error(err)
	}
	if err := approve(t.Context(), n); !errors.As(err, new(cloud.NotApproved)) || len(service.Approvals()) != 1 {
		t.Errorf("a started event gives %v, after the approvals %v", err, service.Approvals())
	}
}

// FuzzAzureReplies checks that whatever is accepted is this VM's, means something and can be stored.
func FuzzAzureReplies(f *testing.F) {
	f.Add(document(entry("Preempt", "Scheduled", notBefore, `"x_1"`), entry("Freeze", "Started", "", `"x_1","x_2"`)))
	f.Add(document(entry("Reboot", "Scheduled", "9999-12-31T23:59:59-23:00", `"x_1"`)))
	f.Add(fmt.Sprintf(compute, `,"zone":"1"`))
	f.Fuzz(func(t *testing.T, body string) {
		if vm, err := parseInstance([]byte(body)); err == nil && (vm.ID == "" || vm.Path == "" || vm.name == "") {
			t.Errorf("accepted %+v", vm)
		}
		events, err := parseEvents([]byte(body), "x_1")
		if err == nil && !json.Valid([]byte(body)) {
			t.Error("a reply that is not JSON reads as a list")
		}
		for _, e := range new(tracker).track(events, err != nil, t0) {
			_, unstorable := json.Marshal(e.at)
			if unstorable != nil || e.at.IsZero() || e.EventID == "" || len(e.Resources) == 0 || terms(departure.Notice{Kind: e.EventType}).Impact == departure.NoImpact {
				t.Errorf("accepted %+v", e)
			}
		}
	})
}
