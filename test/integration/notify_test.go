//go:build integration

package integration

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/test/lab"
)

const notifySecret = "/services/T0/B0/s3cr3t"

// notifyReceiver is a chat service that takes {"text": "..."} and nothing else.
type notifyReceiver struct {
	url string

	mu    sync.Mutex
	posts []notifyPost
}

type notifyPost struct {
	text, authorization string
	at                  time.Time
}

func notifyListen(t *testing.T) *notifyReceiver {
	chat := &notifyReceiver{}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var fields map[string]string
		if err := json.NewDecoder(r.Body).Decode(&fields); err != nil || len(fields) != 1 || r.URL.Path != notifySecret {
			t.Errorf("%s got %v: %v", r.URL, fields, err)
		}
		chat.mu.Lock()
		defer chat.mu.Unlock()
		chat.posts = append(chat.posts, notifyPost{fields["text"], r.Header.Get("Authorization"), time.Now()})
	}))
	t.Cleanup(server.Close)
	chat.url = server.URL + notifySecret
	return chat
}

// phases returns the flags that make each post "PHASE OUTCOME".
func (c *notifyReceiver) phases() []string {
	return []string{"--notify-url=" + c.url, `--notify-template={"text": "{{ .Phase }} {{ .Outcome }}"}`}
}

func (c *notifyReceiver) wait(s *scene, count int) (posts []notifyPost) {
	s.t.Helper()
	s.eventually("notifications", func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		posts = slices.Clone(c.posts)
		return lab.Want(len(posts) >= count, "there are only %v", posts)
	})
	return posts
}

func (c *notifyReceiver) expect(s *scene, texts ...string) {
	s.t.Helper()
	if posts := c.wait(s, len(texts)); !slices.EqualFunc(posts, texts, func(p notifyPost, text string) bool { return p.text == text }) {
		s.t.Errorf("got %v, want %q", posts, texts)
	}
}

func TestNotifyStartsAtOnceAndFinishesBeforeTheKubeletStops(t *testing.T) {
	s := newScene(t)
	node, chat := s.node("a"), notifyListen(t)
	file := filepath.Join(t.TempDir(), "url")
	must(t, os.WriteFile(file, []byte(chat.url+"\n"), 0o600))
	s.pod("db", lab.Grace(time.Second))
	s.budget("db", 1)
	teardownAgent(s, node, teardownBus(s, node), "", "--notify-url-file="+file, "--notify-header=Authorization: a, b")

	node.IMDS.SetSpot("terminate", time.Now().Add(2*time.Minute))
	started := chat.wait(s, 1)[0]
	if !containsAll(started.text, node.Name, node.InstanceID, "spot", "deadline") || started.authorization != "a, b" || !node.Run("db").Serving() {
		t.Errorf("got %+v; db serves: %v", started, node.Run("db").Serving())
	}
	asgLiftBudget(s, "db")
	s.waitNodeDeleted(node)
	if posts := chat.wait(s, 2); len(posts) != 2 || !containsAll(posts[1].text, "drained", "1 evicted") || posts[1].at.After(node.KubeletStopped()) {
		t.Errorf("the kubelet stopped at %v, and the posts are %+v", node.KubeletStopped(), posts)
	}
}

func TestNotifyKeepsTextAsTextAndRepeatsNothing(t *testing.T) {
	s := newScene(t)
	node, chat := s.node("a"), notifyListen(t)
	s.pod("db")
	s.budget("db", 1)
	event := maintenanceEvent("instance-reboot", 30*time.Minute)
	event.Description = `x", "channel": "general <!here>`
	node.IMDS.SetMaintenance(event)
	agent := s.agent(node, "--notify-url="+chat.url,
		`--notify-template={"text": "{{ .Phase }} {{ .Kind }} {{ .InstanceID }} {{ .Pods }} {{ .Outcome }} {{ .Description }}"}`)

	text := chat.wait(s, 1)[0].text
	if !containsAll(text, "started SCHEDULED_EVENT "+node.InstanceID+" [db]", `x", "channel": "general`) || strings.Contains(text, "<!here>") {
		t.Errorf("got %q", text)
	}
	asgWaitBlocked(s, node)
	must(t, agent.Restart(s.ctx))
	node.IMDS.SetMaintenance()
	if text := chat.wait(s, 2)[1].text; !containsAll(text, "finished", "cancelled") {
		t.Errorf("after a restart and a cancellation, got %q", text)
	}
}

func TestNotifyABadReceiverHoldsNothingUp(t *testing.T) {
	t.Parallel()
	for name, answer := range map[string]http.HandlerFunc{
		"hangs":   func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body); <-r.Context().Done() },
		"refuses": func(w http.ResponseWriter, r *http.Request) { http.Error(w, r.URL.Path, http.StatusForbidden) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			node, server := s.node("a"), httptest.NewServer(answer)
			t.Cleanup(server.Close)
			s.pod("web")
			agent := teardownAgent(s, node, teardownBus(s, node), "", "--notify-url="+server.URL+notifySecret, "--log-level=debug")

			node.IMDS.SetSpot("terminate", time.Now().Add(2*time.Minute))
			s.waitNodeDeleted(node)
			if name == "refuses" {
				s.waitMetric(agent, 2, "notifications_total", "result=failed")
			} else if settled, err := agent.Metric(s.ctx, "nodesteward_notifications_total"); err != nil || settled == 2 {
				t.Errorf("the drain waited until both posts were given up: %v", err)
			}
			_, status, err := agent.Get(s.ctx, "/v1/status")
			must(t, err)
			if shown := agent.Logs() + status + strings.Join(s.events(node), ""); strings.Contains(shown, "s3cr3t") {
				t.Errorf("the URL shows in:\n%s", shown)
			}
		})
	}
}
