package cloudfake

import (
	"fmt"
	"hash/fnv"
	"net/http"
	"strconv"
	"testing"
	"time"
)

// Some of the paths that GCE knows.
const (
	IDPath                = gceInstance + "id"
	PreemptedPath         = gceInstance + "preempted"
	MaintenanceEventPath  = gceInstance + "maintenance-event"
	UpcomingPath          = gceInstance + "upcoming-maintenance"
	ShutdownDetailsPath   = gceInstance + "shutdown-details/"
	PreemptiblePath       = gceInstance + "scheduling/preemptible"
	OnHostMaintenancePath = gceInstance + "scheduling/on-host-maintenance"

	gceInstance = "/computeMetadata/v1/instance/"
)

// GCEProviderID names the VM that NewGCE serves.
const GCEProviderID = "gce://shop-prod/europe-west1-b/gke-prod-pool-5a1c-x7k2"

// GCE is the metadata server of one Compute Engine VM.
type GCE struct {
	server
	values map[string]string
}

// NewGCE starts the server of a Spot VM that has no notice, on loopback.
func NewGCE(t testing.TB) *GCE {
	g := &GCE{values: map[string]string{
		"/computeMetadata/v1/project/project-id": "shop-prod",
		gceInstance + "name":                     "gke-prod-pool-5a1c-x7k2",
		gceInstance + "hostname":                 "gke-prod-pool-5a1c-x7k2.europe-west1-b.c.shop-prod.internal",
		gceInstance + "zone":                     "projects/123456789012/zones/europe-west1-b",
		gceInstance + "machine-type":             "projects/123456789012/machineTypes/n2-standard-4",
		gceInstance + "network-interfaces/0/ip":  "10.132.0.7",

		IDPath: "4520031799277581759", PreemptedPath: "FALSE", MaintenanceEventPath: "NONE",
		PreemptiblePath: "TRUE", OnHostMaintenancePath: "TERMINATE",
	}}
	g.listen(t, g.answer)
	return g
}

// Set serves a value at a path.
func (g *GCE) Set(path, value string) { g.change(func() { g.values[path] = value }) }

// SetUpcoming announces a maintenance window. It returns the start as served, in whole seconds.
func (g *GCE) SetUpcoming(start time.Time) time.Time {
	const layout = "2006-01-02T15:04:05-07:00"
	start = start.UTC().Truncate(time.Second)
	g.Set(UpcomingPath, fmt.Sprintf(
		`{"can_reschedule":"true","latest_window_start_time":%q,"maintenance_status":"PENDING","type":"SCHEDULED","window_end_time":%q,"window_start_time":%q}`,
		start.Add(time.Second).Format(layout), start.Add(4*time.Hour).Format(layout), start.Format(layout)))
	return start
}

func (g *GCE) value(path string) (value, etag string, found bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	value, found = g.values[path]
	hash := fnv.New64a()
	hash.Write([]byte(value))
	return value, fmt.Sprintf("%016x", hash.Sum64()), found
}

func (g *GCE) answer(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Metadata-Flavor", "Google")
	if r.Header.Get("Metadata-Flavor") != "Google" || r.Header.Get("X-Forwarded-For") != "" {
		HTML(http.StatusForbidden)(w, r)
		return
	}
	if r.URL.Query().Get("wait_for_change") == "true" && !g.waitForChange(w, r) {
		return
	}
	switch value, etag, found := g.value(r.URL.Path); {
	case found:
		w.Header().Set("ETag", etag)
		Reply(http.StatusOK, value)(w, r)
	case r.URL.Path == UpcomingPath:
		Reply(http.StatusServiceUnavailable, `{ "error": "no notifications have been received yet, try again later" }`)(w, r)
	default:
		HTML(http.StatusNotFound)(w, r)
	}
}

// waitForChange returns true once the value differs from last_etag, or from the present one if none is
// given, or after timeout_sec. It returns false if the client has hung up, or a fault has answered.
func (g *GCE) waitForChange(w http.ResponseWriter, r *http.Request) bool {
	query := r.URL.Query()
	last := query.Get("last_etag")
	if last == "" {
		_, last, _ = g.value(r.URL.Path)
	}
	var timeout <-chan time.Time
	if seconds, err := strconv.Atoi(query.Get("timeout_sec")); err == nil {
		timeout = time.After(time.Duration(seconds) * time.Second)
	}
	for {
		changed := g.changed.Next()
		if g.failed(w, r) {
			return false
		}
		if _, etag, _ := g.value(r.URL.Path); etag != last {
			return true
		}
		select {
		case <-r.Context().Done():
			return false
		case <-timeout:
			return true
		case <-changed:
		}
	}
}
