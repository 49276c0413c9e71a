package server

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodesteward/nodesteward/internal/expander/server/protocol"
)

const (
	// maxCalls bounds the memory. The autoscaler makes one call at a time.
	maxCalls = 2
	// maxLogged is how many groups or details one line of the log has.
	maxLogged = 20
)

// grpcRoutes answers BestOptions. On any error, the autoscaler passes all its options on to the next expander.
func (s *Server) grpcRoutes() http.Handler {
	service := grpc.NewServer(grpc.MaxRecvMsgSize(maxMessage + maxFraming))
	protocol.RegisterExpanderServer(service, expanderService{server: s})

	calls, mux := make(chan struct{}, maxCalls), http.NewServeMux()
	mux.HandleFunc("POST "+protocol.Expander_BestOptions_FullMethodName, func(out http.ResponseWriter, r *http.Request) {
		select {
		case calls <- struct{}{}:
			defer func() { <-calls }()
		default:
			refuse(out, codes.ResourceExhausted, s.failed(fmt.Errorf("%d calls are under way", maxCalls)))
			return
		}
		start := time.Now()
		message, err := dropPods(r.Body)
		if err != nil {
			refuse(out, codes.InvalidArgument, s.failed(err))
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(message))
		service.ServeHTTP(out, r)
		s.metrics.duration.Observe(time.Since(start).Seconds())
	})
	return mux
}

// refuse gives a gRPC error, which is a reply of headers only.
func refuse(out http.ResponseWriter, code codes.Code, err error) {
	out.Header().Set("Content-Type", "application/grpc")
	out.Header().Set("Grpc-Status", fmt.Sprintf("%d", code))
	out.Header().Set("Grpc-Message", err.Error())
}

func (s *Server) failed(err error) error {
	s.metrics.refused.Inc()
	s.log.Warn("refused a request, so all its options pass", "error", err)
	return err
}

// expanderService is the generated service's implementation.
type expanderService struct {
	protocol.UnimplementedExpanderServer
	server *Server
}

func (e expanderService) BestOptions(_ context.Context, in *protocol.BestOptionsRequest) (*protocol.BestOptionsResponse, error) {
	s := e.server
	request, err := convertRequest(in)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, s.failed(err).Error())
	}
	choice := s.expander.Choose(request)
	s.metrics.choices.WithLabelValues(string(choice.Reason)).Inc()
	s.log.Info("chose", "reason", choice.Reason, "options", len(request.Groups), "kept", len(choice.Groups),
		"groups", forLog(choice.Groups), "details", forLog(choice.Details))
	return newResponse(choice.Groups), nil
}

func forLog(texts []string) []string {
	short := make([]string, min(len(texts), maxLogged))
	for i := range short {
		short[i] = fmt.Sprintf("%.400s", texts[i])
	}
	return short
}
