package imds_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/nodesteward/nodesteward/imds"
)

func Example() {
	// On an instance, the URL comes from imds.Endpoint("ec2").
	service := httptest.NewServer(instanceWithASpotNotice())
	defer service.Close()

	client, err := imds.New(service.URL)
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	notice, err := client.Spot(ctx)
	if err != nil {
		log.Fatal(err)
	}
	if notice != nil {
		fmt.Println("spot notice:", notice.Action, "at", notice.Time)
	}

	// An item that is absent is not an error.
	events, err := client.Maintenance(ctx)
	fmt.Println("maintenance:", events, err)

	// Output:
	// spot notice: terminate at 2031-03-04 10:02:00 +0000 UTC
	// maintenance: [] <nil>
}

func instanceWithASpotNotice() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("PUT /latest/api/token", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "300")
		fmt.Fprint(w, "token")
	})
	mux.HandleFunc("GET /latest/meta-data/spot/instance-action", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"action": "terminate", "time": "2031-03-04T10:02:00Z"}`)
	})
	return mux
}
