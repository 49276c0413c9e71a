package agent_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"time"

	"k8s.io/client-go/rest"

	"github.com/nodesteward/nodesteward/agent"
)

// This agent has no metadata service and leaves the host alone, so it drains only on request.
func ExampleRun() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	// In a pod, use rest.InClusterConfig. This API server ends the example at the first request.
	apiServer := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { stop() }))
	defer apiServer.Close()

	config := agent.DefaultConfig()
	config.Cluster, config.NodeName = &rest.Config{Host: apiServer.URL}, "node-a"
	config.Listen, config.Log = "127.0.0.1:0", slog.New(slog.DiscardHandler)
	config.KubeletUnit, config.Policy.OnShutdown = "", agent.Ignore
	config.Policy.DrainTimeout = 20 * time.Minute
	config.Containers.CgroupRoot = ""
	config.Lifespan.Mode = "label"
	if err := config.MaxConcurrent.Set("25%"); err != nil {
		fmt.Println(err)
	}
	fmt.Println("stopped:", agent.Run(ctx, config))
	// Output: stopped: <nil>
}
