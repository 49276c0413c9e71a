package imdsfake

import (
	"bytes"
	"io"
	"net/http"
)

// Fault answers a request in the server's place.
type Fault func(http.ResponseWriter, *http.Request)

// Fail puts a fault on a path, or on AnyPath, until Heal.
func (s *Server) Fail(path string, fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[path] = fault
}

// Heal removes every fault.
func (s *Server) Heal() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.faults)
}

// ExceedHopLimit acts as EC2 does towards a pod that is one hop too far:
// the reply with the token never arrives, and everything else is 401.
func (s *Server) ExceedHopLimit() {
	s.Fail(TokenPath, Hang())
	s.RevokeTokens()
}

// Status answers with a status code.
func Status(code int) Fault {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

// Hang never answers.
func Hang() Fault {
	return func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
}

// Garbage answers 200 with a body that is no item's.
func Garbage() Fault {
	return func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "<html>\x00\xff\x1b[31m{\"action\":")
	}
}

// Endless answers 200 with a body that goes on until the client hangs up.
func Endless() Fault {
	return func(w http.ResponseWriter, _ *http.Request) {
		chunk := bytes.Repeat([]byte(" "), 32<<10)
		for {
			if _, err := w.Write(chunk); err != nil {
				return
			}
		}
	}
}
