package imds

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
)

func BenchmarkNoSpotNotice(b *testing.B) {
	client := serve(b, issue, reply(http.StatusNotFound, ""))
	for b.Loop() {
		if notice, err := client.Spot(b.Context()); notice != nil || err != nil {
			b.Fatal(notice, err)
		}
	}
}

func BenchmarkMaintenance(b *testing.B) {
	const event = `{"Code":"system-reboot","EventId":"instance-event-0d59937288b749b32","State":"active","NotBefore":"21 Jan 2031 09:00:43 GMT"}`
	for _, count := range []int{1, 10} {
		b.Run(fmt.Sprint(count, " events"), func(b *testing.B) {
			client := serve(b, issue, reply(http.StatusOK, "["+strings.Join(slices.Repeat([]string{event}, count), ",")+"]"))
			for b.Loop() {
				if events, err := client.Maintenance(b.Context()); len(events) != count || err != nil {
					b.Fatal(len(events), err)
				}
			}
		})
	}
}
