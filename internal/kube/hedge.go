package kube

import (
	"net/http"
	"time"
)

const (
	// CallTimeout is the API server's own limit. An admission webhook may take 30 s and then let
	// a call through, and the API server drops a call whose client has hung up.
	CallTimeout = time.Minute
	// HedgeAfter is a little over the default timeout of an admission webhook.
	HedgeAfter = 12 * time.Second
)

// Hedge sends a request a second time if it has no answer after HedgeAfter, and takes the first answer
// to either. Each of the agent's writes has a precondition or a fixed name, so it is safe to send twice.
func Hedge(next http.RoundTripper) http.RoundTripper { return hedger{next} }

type hedger struct{ next http.RoundTripper }

func (h hedger) WrappedRoundTripper() http.RoundTripper { return h.next }

func (h hedger) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Query().Has("watch") {
		return h.next.RoundTrip(request)
	}
	type answer struct {
		response *http.Response
		err      error
	}
	answers := make(chan answer, 2)
	send := func(request *http.Request) {
		response, err := h.next.RoundTrip(request) //nolint:bodyclose // the caller closes the first, and the loser is closed below
		answers <- answer{response, err}
	}
	go send(request)
	select {
	case first := <-answers:
		return first.response, first.err
	case <-time.After(HedgeAfter):
	}

	second := request.Clone(request.Context())
	if request.GetBody != nil {
		second.Body, _ = request.GetBody() // client-go's bodies are in memory
	}
	go send(second)
	first := <-answers
	if first.err != nil {
		first = <-answers
	} else {
		go func() {
			if loser := <-answers; loser.err == nil {
				loser.response.Body.Close()
			}
		}()
	}
	return first.response, first.err
}
