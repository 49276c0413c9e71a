package top

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// Source gives reports.
type Source struct {
	// Name says where they come from.
	Name string
	Read func(context.Context) (*cgroup.Report, error)
	// NeedsTwoSamples is set if the first report has no ratios yet.
	NeedsTwoSamples bool

	// observe, if set, uses the time between two reads.
	observe  func(context.Context, time.Duration)
	filtered bool
}

// wait lets an interval pass, and reports whether ctx is still live.
func (s Source) wait(ctx context.Context, interval time.Duration) bool {
	end := time.Now().Add(interval)
	if s.observe != nil {
		s.observe(ctx, interval)
	}
	return wake.Sleep(ctx, time.Until(end))
}

// Measure returns the first report that has ratios.
func (s Source) Measure(ctx context.Context, interval time.Duration) (*cgroup.Report, error) {
	report, err := s.Read(ctx)
	if err != nil || !s.NeedsTwoSamples {
		return report, err
	}
	if !s.wait(ctx, interval) {
		return nil, ctx.Err()
	}
	return s.Read(ctx)
}

const (
	route        = "/v1/containers"
	maxReport    = 32 << 20
	agentTimeout = 10 * time.Second
)

// Agent reads the agent at an address such as http://10.0.0.7:9873. The scheme may be left out.
func Agent(address string) (Source, error) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	target, err := url.Parse(address)
	if err != nil || target.Host == "" || (target.Scheme != "http" && target.Scheme != "https") {
		return Source{}, errors.New("want an agent's address, such as http://127.0.0.1:9873")
	}
	target.Path = strings.TrimSuffix(strings.TrimSuffix(target.Path, "/"), route) + route
	client := &http.Client{Timeout: agentTimeout}
	return Source{Name: target.Host, Read: func(ctx context.Context) (*cgroup.Report, error) {
		report, err := fetch(ctx, client, target.String())
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", target.Redacted(), err)
		}
		return report, nil
	}}, nil
}

func fetch(ctx context.Context, client *http.Client, address string) (*cgroup.Report, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // Do wraps every error with the address, which the caller adds
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 300)) // the status is enough without it
		return nil, fmt.Errorf("%s: %s", response.Status, strings.TrimSpace(string(reason)))
	}
	return decodeReport(response.Body)
}

func decodeReport(body io.Reader) (*cgroup.Report, error) {
	var report cgroup.Report
	if err := json.NewDecoder(io.LimitReader(body, maxReport)).Decode(&report); err != nil {
		return nil, fmt.Errorf("the answer is not an agent's report of at most %d MiB: %w", maxReport>>20, err)
	}
	if report.Time.IsZero() {
		return nil, errors.New("the answer is not an agent's report")
	}
	return &report, nil
}

// Machine samples this machine: its pods and, with all, every other cgroup that has a quota.
// Pods get their names from the kubelet's links in logDir, where that can be read.
func Machine(sampler *cgroup.Sampler, all bool, logDir string) Source {
	read := func(context.Context) (*cgroup.Report, error) {
		pods, err := sampler.Discover(all)
		if err != nil {
			return nil, err
		}
		namePods(pods, logDir)
		return sampler.Sample(time.Now(), pods)
	}
	return Source{Name: "this machine", NeedsTwoSamples: true, observe: sampler.Observe, Read: read}
}

// namePods reads file names of the form <pod>_<namespace>_<container>-<ID>.log.
// In a pod that it can name, a container with no log is the sandbox, and is dropped.
func namePods(pods []cgroup.Pod, logDir string) {
	entries, _ := os.ReadDir(logDir) // without it, pods keep their UIDs
	names := map[string][]string{}
	for _, entry := range entries {
		name := strings.TrimSuffix(entry.Name(), ".log")
		cut := strings.LastIndexByte(name, '-')
		if parts := strings.Split(name[:max(0, cut)], "_"); len(parts) == 3 {
			names[name[cut+1:]] = parts
		}
	}
	for i := range pods {
		pod := &pods[i]
		var named []cgroup.Container
		for _, c := range pod.Containers {
			if parts, found := names[c.ID]; found {
				pod.Name, pod.Namespace, c.Name = parts[0], parts[1], parts[2]
				named = append(named, c)
			}
		}
		if len(named) > 0 {
			pod.Containers = named
		}
	}
}
