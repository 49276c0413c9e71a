package kube

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// forbidding answers 403, unless it is down.
type forbidding struct{ down bool }

func (f *forbidding) RoundTrip(*http.Request) (*http.Response, error) {
	if f.down {
		return nil, errors.New("connection refused")
	}
	answer := httptest.NewRecorder()
	answer.WriteHeader(http.StatusForbidden)
	return answer.Result(), nil
}

func TestARefusalJustAfterAnOutageIsPartOfIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &forbidding{}
		api, err := New(&rest.Config{Transport: server, QPS: -1})
		if err != nil {
			t.Fatal(err)
		}
		for _, step := range []struct {
			after       time.Duration
			down, final bool
		}{{0, false, true}, {0, true, false}, {time.Minute, false, false}, {9 * time.Second, false, false}, {time.Second, false, true}} {
			time.Sleep(step.after)
			server.down = step.down
			if _, err := api.Nodes().Get(t.Context(), "a", metav1.GetOptions{}); IsRefusal(err) != step.final || IsOutage(err) == step.final {
				t.Errorf("%+v: got %v", step, err)
			}
		}
	})
}
