// Package awsfake stands in for Auto Scaling and both generations of Elastic Load Balancing.
// It speaks their Query protocol (a form in, XML out) to the real SDK, and checks no signature.
package awsfake

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Server is one region of one account.
type Server struct {
	// URL is the value for AWS_ENDPOINT_URL.
	URL string

	http *http.Server

	mu          sync.Mutex
	groups      map[string]Group
	instances   map[string]*Instance
	desired     map[string]int    // by group
	launched    map[string]string // instances, by client token
	launches    launchRules
	balancers   map[string]*balancer // by ARN, or by name if classic
	faults      map[string]*Fault
	calls       []Call
	onCall      func(Call)
	emptyFirsts bool
}

// Call is a request that was answered, or left hanging.
type Call struct {
	Action string
	Form   url.Values
	At     time.Time
	// Error is the code that it was refused with.
	Error string
}

// Fault makes calls fail.
type Fault struct {
	Code, Message string
	Status        int
	// Hang gives no answer until the client hangs up.
	Hang bool
	// Times is how many calls fail. Zero means all.
	Times int
	// Only limits the fault to calls that have this value in their form.
	Only string
}

// Denied is a missing IAM permission.
func Denied() Fault {
	return Fault{Code: "AccessDenied", Status: http.StatusForbidden, Message: "not authorized to perform this action"}
}

// Throttled is an empty token bucket, for so many calls.
func Throttled(times int) Fault {
	return Fault{Code: "Throttling", Message: "Rate exceeded", Times: times}
}

// Refused is a request that AWS finds invalid.
func Refused(message string) Fault { return Fault{Code: "ValidationError", Message: message} }

func refuse(code, format string, args ...any) (string, *Fault) {
	return "", &Fault{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Start listens on address, or on a free loopback port if that is empty.
func Start(address string) (*Server, error) {
	listener, err := net.Listen("tcp", cmp.Or(address, "127.0.0.1:0"))
	if err != nil {
		return nil, err
	}
	s := &Server{
		URL:    "http://" + listener.Addr().String(),
		groups: map[string]Group{}, instances: map[string]*Instance{}, balancers: map[string]*balancer{}, faults: map[string]*Fault{},
		desired: map[string]int{}, launched: map[string]string{},
	}
	s.http = &http.Server{Handler: http.HandlerFunc(s.serve), ReadHeaderTimeout: time.Minute}
	go s.http.Serve(listener) //nolint:errcheck // it ends with Close
	return s, nil
}

// Close stops the server.
func (s *Server) Close() { _ = s.http.Close() }

// Fail sets the fault of an action, or of every action if that is "". The zero Fault clears it.
func (s *Server) Fail(action string, fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[action] = &fault
	if fault == (Fault{}) {
		delete(s.faults, action)
	}
}

// PageAwkwardly makes every paged call start with an empty page, as AWS may.
func (s *Server) PageAwkwardly() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.emptyFirsts = true
}

// OnCall has f called after each call has taken effect, and before it is answered. f may use the Server.
func (s *Server) OnCall(f func(Call)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onCall = f
}

// Calls returns the calls of the given actions, or all calls.
func (s *Server) Calls(actions ...string) []Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.calls), func(c Call) bool { return len(actions) > 0 && !slices.Contains(actions, c.Action) })
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 1<<20)
	if err := r.ParseForm(); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	call := Call{Action: r.PostForm.Get("Action"), Form: r.PostForm, At: time.Now()}

	s.mu.Lock()
	result, fault := s.answer(call)
	if fault != nil {
		call.Error = cmp.Or(fault.Code, "no answer")
	}
	s.calls = append(s.calls, call)
	onCall := s.onCall
	s.mu.Unlock()
	if onCall != nil {
		onCall(call)
	}

	w.Header().Set("Content-Type", "text/xml")
	switch {
	case fault == nil:
		fmt.Fprint(w, element(call.Action+"Response", element(call.Action+"Result", result)))
	case fault.Hang:
		<-r.Context().Done()
	default:
		w.WriteHeader(cmp.Or(fault.Status, http.StatusBadRequest))
		fmt.Fprint(w, element("ErrorResponse", element("Error", text("Code", fault.Code), text("Message", fault.Message))))
	}
}

func (s *Server) answer(call Call) (string, *Fault) {
	for _, action := range []string{call.Action, ""} {
		fault := s.faults[action]
		if fault == nil || fault.Only != "" && !hasValue(call.Form, fault.Only) {
			continue
		}
		if fault.Times--; fault.Times == 0 {
			delete(s.faults, action)
		}
		return "", fault
	}
	handle, known := map[string]func(url.Values) (string, *Fault){
		"DescribeAutoScalingInstances":        s.describeInstances,
		"DescribeAutoScalingGroups":           s.describeGroups,
		"DescribeLifecycleHooks":              s.describeHooks,
		"RecordLifecycleActionHeartbeat":      s.heartbeat,
		"CompleteLifecycleAction":             s.complete,
		"SetInstanceProtection":               s.protect,
		"TerminateInstanceInAutoScalingGroup": s.terminate,
		"LaunchInstances":                     s.launch,
		"DescribeTargetGroups":                s.describeTargetGroups,
		"DescribeTargetHealth":                s.describeTargetHealth,
		"RegisterTargets":                     s.registerTargets,
		"DeregisterTargets":                   s.deregisterTargets,
		"DescribeInstanceHealth":              s.describeInstanceHealth,
		"RegisterInstancesWithLoadBalancer":   s.registerInstances,
		"DeregisterInstancesFromLoadBalancer": s.deregisterInstances,
	}[call.Action]
	if !known {
		return refuse("InvalidAction", "the stand-in does not know %q", call.Action)
	}
	return handle(call.Form)
}

func hasValue(form url.Values, value string) bool {
	for _, values := range form {
		if slices.Contains(values, value) {
			return true
		}
	}
	return false
}

// page wraps a list, or gives the empty page that comes before it. in and out name the token in request and answer.
func (s *Server) page(form url.Values, in, out, list string, members []string) (string, *Fault) {
	if s.emptyFirsts && !form.Has(in) {
		return element(list) + text(out, "more"), nil
	}
	return element(list, members...), nil
}

// listed returns a request's list: name.member.1, name.member.2 and so on, each with the suffix.
func listed(form url.Values, name, suffix string) []string {
	var values []string
	for i := 1; form.Has(memberKey(name, i) + suffix); i++ {
		values = append(values, form.Get(memberKey(name, i)+suffix))
	}
	return values
}

func memberKey(name string, i int) string { return name + ".member." + strconv.Itoa(i) }

func element(name string, children ...string) string {
	return "<" + name + ">" + strings.Join(children, "") + "</" + name + ">"
}

// text is an element that holds a value, or nothing at all for "".
func text(name, value string) string {
	if value == "" {
		return ""
	}
	var escaped strings.Builder
	_ = xml.EscapeText(&escaped, []byte(value))
	return element(name, escaped.String())
}

func texts(name string, values []string) string {
	members := make([]string, len(values))
	for i, value := range values {
		members[i] = text("member", value)
	}
	return element(name, members...)
}
