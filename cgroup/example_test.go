package cgroup_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/nodesteward/nodesteward/cgroup"
)

func Example() {
	// On a host, the root is /sys/fs/cgroup, and the kernel writes the files.
	root, err := os.MkdirTemp("", "cgroup")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(root)

	sampler := cgroup.NewSampler(root, "", cgroup.DefaultThresholds())
	pods := []cgroup.Pod{{Name: "web", Containers: []cgroup.Container{{Name: "app", ID: "/app.service"}}}}

	// A verdict compares samples, so it takes more than one.
	var report *cgroup.Report
	start := time.Now()
	for seconds := 0; seconds <= 60; seconds += 10 {
		writeBusyCgroup(root, seconds)
		report, err = sampler.Sample(start.Add(time.Duration(seconds)*time.Second), pods)
		if err != nil {
			log.Fatal(err)
		}
	}
	app := report.Pods[0].Containers[0]
	fmt.Printf("%s: %s in %.0f%% of periods, at a limit of %.1f cores\n",
		app.Name, app.Verdict, *app.CPU.ThrottledRatio*100, *app.CPU.LimitCores)

	// Output:
	// app: throttled in 80% of periods, at a limit of 0.5 cores
}

// writeBusyCgroup writes a cgroup v2 tree whose one service has used up its quota in 8 of each second's 10 periods.
func writeBusyCgroup(root string, seconds int) {
	if err := os.MkdirAll(filepath.Join(root, "app.service"), 0o755); err != nil {
		log.Fatal(err)
	}
	for name, content := range map[string]string{
		"cgroup.controllers":  "cpu memory\n",
		"app.service/cpu.max": "50000 100000\n",
		"app.service/cpu.stat": fmt.Sprintf("usage_usec %d\nnr_periods %d\nnr_throttled %d\nthrottled_usec %d\n",
			seconds*450_000, seconds*10, seconds*8, seconds*400_000),
	} {
		if err := os.WriteFile(filepath.Join(root, name), []byte(content), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}
