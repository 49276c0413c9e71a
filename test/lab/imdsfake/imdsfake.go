// Package imdsfake stands in for the EC2 instance metadata service, with tokens required (IMDSv2).
package imdsfake

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// The paths that the server knows.
const (
	TokenPath       = "/latest/api/token"
	IdentityPath    = "/latest/dynamic/instance-identity/document"
	SpotPath        = "/latest/meta-data/spot/instance-action"
	RebalancePath   = "/latest/meta-data/events/recommendations/rebalance"
	MaintenancePath = "/latest/meta-data/events/maintenance/scheduled"
	HistoryPath     = "/latest/meta-data/events/maintenance/history"
	TargetStatePath = "/latest/meta-data/autoscaling/target-lifecycle-state"
	LifeCyclePath   = "/latest/meta-data/instance-life-cycle"
	// AnyPath stands for every path, TokenPath included, in Fail and Requests.
	AnyPath = "*"
)

// Where an instance is, unless its Identity says otherwise.
const (
	Region = "eu-west-1"
	Zone   = Region + "a"
)

const (
	tokenHeader = "X-Aws-Ec2-Metadata-Token"
	ttlHeader   = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
	maxTTL      = 21600
)

// Identity is the instance identity document. Empty fields get defaults; PendingTime's is now.
type Identity struct {
	InstanceID   string    `json:"instanceId"`
	InstanceType string    `json:"instanceType"`
	AccountID    string    `json:"accountId"`
	Region       string    `json:"region"`
	Zone         string    `json:"availabilityZone"`
	PrivateIP    string    `json:"privateIp"`
	PendingTime  time.Time `json:"pendingTime"`
}

// Event is a scheduled maintenance event. State defaults to "active", and a zero NotAfter is left out.
type Event struct {
	ID, Code, State, Description string
	NotBefore, NotAfter          time.Time
}

// Server is a metadata service. It starts as a spot instance with no notice.
type Server struct {
	// URL is the value for --imds-endpoint.
	URL string

	http     *http.Server
	mu       sync.Mutex
	identity Identity
	items    map[string]string
	faults   map[string]Fault
	tokens   map[string]time.Time // to expiry
	requests map[string]int
}

// Listen serves on an address such as "127.0.0.1:0".
func Listen(address string, identity Identity) (*Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	s := &Server{
		URL:   "http://" + listener.Addr().String(),
		items: map[string]string{LifeCyclePath: "spot", MaintenancePath: "[]", HistoryPath: "[]"},

		faults: map[string]Fault{}, tokens: map[string]time.Time{}, requests: map[string]int{},
	}
	s.SetIdentity(identity)
	s.http = &http.Server{Handler: s, ReadHeaderTimeout: time.Minute}
	go func() { _ = s.http.Serve(listener) }()
	return s, nil
}

// Close stops the server and drops its connections.
func (s *Server) Close() { _ = s.http.Close() }

// Set serves a body at a path.
func (s *Server) Set(path, body string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.items[path] = body
}

// Clear makes a path 404.
func (s *Server) Clear(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.items, path)
}

// Identity returns the document that is served.
func (s *Server) Identity() Identity {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.identity
}

// SetIdentity replaces the identity document.
func (s *Server) SetIdentity(id Identity) {
	id.InstanceID = cmp.Or(id.InstanceID, "i-0123456789abcdef0")
	id.InstanceType = cmp.Or(id.InstanceType, "m7i.4xlarge")
	id.AccountID = cmp.Or(id.AccountID, "123456789012")
	id.Region, id.Zone = cmp.Or(id.Region, Region), cmp.Or(id.Zone, Zone)
	id.PrivateIP = cmp.Or(id.PrivateIP, "127.0.0.1")
	id.PendingTime = cmp.Or(id.PendingTime, time.Now()).UTC().Truncate(time.Second)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.identity = id
	s.items[IdentityPath] = encode(id)
	s.items["/latest/meta-data/instance-id"] = id.InstanceID
	s.items["/latest/meta-data/instance-type"] = id.InstanceType
	s.items["/latest/meta-data/local-ipv4"] = id.PrivateIP
	s.items["/latest/meta-data/placement/region"] = id.Region
	s.items["/latest/meta-data/placement/availability-zone"] = id.Zone
}

// SetLaunched changes the launch time in the identity document.
func (s *Server) SetLaunched(at time.Time) {
	id := s.Identity()
	id.PendingTime = at
	s.SetIdentity(id)
}

// SetSpot gives notice to "terminate", "stop" or "hibernate". It returns the time as served, in whole seconds.
func (s *Server) SetSpot(action string, at time.Time) time.Time {
	at = at.UTC().Truncate(time.Second)
	s.Set(SpotPath, encode(map[string]string{"action": action, "time": at.Format(time.RFC3339)}))
	return at
}

// SetRebalance recommends a rebalance, raised at the time.
func (s *Server) SetRebalance(at time.Time) {
	s.Set(RebalancePath, encode(map[string]string{"noticeTime": at.UTC().Format(time.RFC3339)}))
}

// SetMaintenance replaces the list of scheduled events.
func (s *Server) SetMaintenance(events ...Event) {
	const layout = "2 Jan 2006 15:04:05 GMT"
	list := []map[string]string{}
	for _, event := range events {
		entry := map[string]string{
			"EventId": cmp.Or(event.ID, "instance-event-0123456789abcdef0"), "Code": event.Code,
			"State": cmp.Or(event.State, "active"), "Description": event.Description,
			"NotBefore": event.NotBefore.UTC().Format(layout),
		}
		if !event.NotAfter.IsZero() {
			entry["NotAfter"] = event.NotAfter.UTC().Format(layout)
		}
		list = append(list, entry)
	}
	s.Set(MaintenancePath, encode(list))
}

// SetTargetState sets the Auto Scaling target state, such as "Terminated".
func (s *Server) SetTargetState(state string) { s.Set(TargetStatePath, state) }

// SetLifeCycle sets the purchase option, such as "on-demand".
func (s *Server) SetLifeCycle(option string) { s.Set(LifeCyclePath, option) }

// RevokeTokens makes every token issued so far give 401.
func (s *Server) RevokeTokens() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.tokens)
}

// Requests counts the requests for a path so far, failed ones too.
func (s *Server) Requests(path string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests[path]
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/plain")
	if fault := s.arrive(r.URL.Path); fault != nil {
		fault(w, r)
		return
	}
	code, body := s.answer(w.Header(), r)
	w.WriteHeader(code)
	_, _ = io.WriteString(w, body)
}

func (s *Server) arrive(path string) Fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests[path]++
	s.requests[AnyPath]++
	if fault := s.faults[path]; fault != nil {
		return fault
	}
	return s.faults[AnyPath]
}

func (s *Server) answer(header http.Header, r *http.Request) (code int, body string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.URL.Path == TokenPath {
		return s.issueToken(header, r)
	}
	if time.Now().After(s.tokens[r.Header.Get(tokenHeader)]) {
		return http.StatusUnauthorized, ""
	}
	if body, ok := s.items[r.URL.Path]; ok {
		return http.StatusOK, body
	}
	return http.StatusNotFound, "404 - Not Found"
}

func (s *Server) issueToken(header http.Header, r *http.Request) (code int, body string) {
	ttl, err := strconv.Atoi(r.Header.Get(ttlHeader))
	switch {
	case r.Method != http.MethodPut:
		return http.StatusMethodNotAllowed, ""
	case r.Header.Get("X-Forwarded-For") != "":
		return http.StatusForbidden, ""
	case err != nil || ttl < 1 || ttl > maxTTL:
		return http.StatusBadRequest, ""
	}
	token := rand.Text()
	s.tokens[token] = time.Now().Add(time.Duration(ttl) * time.Second)
	// The SDK rejects a token that comes without its TTL.
	header.Set(ttlHeader, strconv.Itoa(ttl))
	return http.StatusOK, token
}

func encode(value any) string {
	text, _ := json.Marshal(value) // strings and times always encode
	return string(text)
}
