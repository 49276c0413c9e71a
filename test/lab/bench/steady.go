package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/realcgroup"
)

const (
	scrapeEvery = 15 * time.Second
	// settle covers two of the agent's samples, after which it reports all that it will.
	settle       = 11 * time.Second
	timedScrapes = 3
	// scrapeTimeout is Prometheus's default. A scrape that takes longer is a result, not a failure.
	scrapeTimeout = 10 * time.Second
)

// subject is a program whose steady use is measured.
type subject struct {
	*lab.Process
	name string
	// node is set if it talks to the API server.
	node *lab.Node
	// url is set if it serves metrics, and marker then starts one line of them for each container or more.
	url, marker string
}

// steady measures all programs at once, on a node where nothing happens: with GC threads, and then without.
func (r *run) steady(ctx context.Context, pods int) (err error) {
	r.say("steady use: starting %d pods", pods)
	defer func() { err = blame(fmt.Sprint(pods, " pods"), Steady, err) }()
	tree, err := realcgroup.New()
	if err != nil {
		return fmt.Errorf("%w (ROWS=short,surge,cordon,drain,budget leaves these out)", err)
	}
	work := &workload{tree: tree}
	defer func() {
		work.stopFrom(0)
		err = errors.Join(err, tree.Remove(""))
	}()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go work.stir(ctx)

	node, created, err := r.fill(ctx, pods, typicalPod)
	for i := 0; i < len(created) && err == nil; i++ {
		err = errors.Join(ctx.Err(), work.add(created[i]))
	}
	if err == nil {
		err = work.addGCThreads(r.GCThreads)
	}
	if err != nil {
		return err
	}
	subjects, err := r.startSubjects(ctx, node, tree)
	defer func() {
		for _, s := range subjects {
			s.Kill()
		}
	}()
	if err != nil {
		return err
	}
	if err := pause(ctx, settle); err != nil {
		return err
	}
	if r.GCThreads > 0 {
		err = r.measureSteady(ctx, subjects, pods, r.GCThreads)
		found, readErr := lab.Scrape(ctx, subjects[0].url, "nodesteward_container_gc_threads")
		err = errors.Join(err, readErr, lab.Want(int(found) == r.GCThreads, "the agent follows %v of the %d GC threads", found, r.GCThreads))
		work.stopFrom(2 * pods)
	}
	return errors.Join(err, r.measureSteady(ctx, subjects, pods, 0))
}

func (r *run) startSubjects(ctx context.Context, node *lab.Node, tree *realcgroup.Subtree) (subjects []subject, err error) {
	agent, err := r.startAgent(ctx, node, "--cgroup-root="+realcgroup.Root)
	if err != nil {
		return nil, err
	}
	subjects = []subject{{agent.Process, ours, node, "http://" + agent.Address + "/metrics", "nodesteward_container_cfs_periods_total{"}}
	if r.NTH != "" {
		own, err := r.addNode(ctx) // it reads no pod until there is a notice
		if err != nil {
			return subjects, err
		}
		process, err := r.startNTH(ctx, own, nil)
		if err != nil {
			return subjects, err
		}
		subjects = append(subjects, subject{Process: process, name: nth, node: own})
	}
	if r.CAdvisor != "" {
		for name, flags := range map[string][]string{cadvisor: nil, cadvisorTuned: tunedCAdvisor(tree.Name)} {
			process, url, err := r.startCAdvisor(ctx, node, flags)
			if err != nil {
				return subjects, err
			}
			subjects = append(subjects, subject{process, name, nil, url, "container_cpu_cfs_periods_total{"})
		}
	}
	return subjects, nil
}

// measureSteady goes on with the others if one subject fails.
func (r *run) measureSteady(ctx context.Context, subjects []subject, pods, gcThreads int) (err error) {
	r.say("steady use: %d pods, %d GC threads", pods, gcThreads)
	began := time.Now()
	uses, failures := make([]use, len(subjects)), make([]error, len(subjects))
	var group sync.WaitGroup
	for i, s := range subjects {
		offset := time.Duration(i) * scrapeEvery / time.Duration(len(subjects)+1)
		group.Go(func() { uses[i], failures[i] = s.watch(ctx, r.Window, offset) })
	}
	group.Wait()
	for i, s := range subjects {
		if failures[i] == nil {
			failures[i] = r.record(ctx, s, uses[i], began, pods, gcThreads)
		}
		if failures[i] != nil {
			r.table.set(row{measure: cpuUse, pods: pods, gcThreads: gcThreads}, s.name, "failed")
			err = errors.Join(err, fmt.Errorf("%s: %w", s.name, failures[i]))
		}
	}
	return err
}

func (r *run) record(ctx context.Context, s subject, u use, began time.Time, pods, gcThreads int) error {
	if s.url != "" {
		took, err := s.timeScrape(ctx, 2*pods)
		text := duration(took)
		if errors.Is(err, context.DeadlineExceeded) {
			text = fmt.Sprint("over ", scrapeTimeout)
		} else if err != nil {
			return err
		}
		r.table.set(row{measure: scrapeTime, pods: pods, gcThreads: gcThreads}, s.name, "%s", text)
	}
	r.table.set(row{measure: cpuUse, pods: pods, gcThreads: gcThreads}, s.name, "%.1f millicores", u.cores*1000)
	r.table.set(row{measure: memoryUse, pods: pods, gcThreads: gcThreads}, s.name, "%.1f MiB (%.1f)", u.resident, u.anonymous)
	if s.node == nil || gcThreads > 0 {
		return nil
	}
	requests, err := requestsSince(s.node, began)
	if err == nil {
		requests = slices.DeleteFunc(requests, func(request lab.Request) bool { return request.Verb == "watch" })
		r.table.set(row{measure: idleRequests, pods: pods}, s.name, "%d in %s", len(requests), r.Window)
	}
	return err
}

// use is a mean of CPU, and the most memory that was seen, in MiB.
type use struct{ cores, resident, anonymous float64 }

// watch scrapes for the length of the window, starting at an offset so that subjects take turns.
func (s subject) watch(ctx context.Context, window, offset time.Duration) (u use, err error) {
	began := time.Now()
	before, err := s.cpuTime()
	var scrapes errgroup.Group
	for next := offset; err == nil && time.Since(began) < window; {
		if s.url != "" && time.Since(began) >= next {
			scrapes.Go(func() error {
				if _, err := s.scrape(ctx); !errors.Is(err, context.DeadlineExceeded) {
					return err
				}
				return nil
			})
			next += scrapeEvery
		}
		err = errors.Join(s.noteMemory(&u), pause(ctx, min(250*time.Millisecond, window-time.Since(began))))
	}
	after, lastErr := s.cpuTime()
	u.cores = float64(after-before) / float64(time.Since(began))
	return u, errors.Join(err, lastErr, scrapes.Wait())
}

// cpuTime reads the process's CPU clock, which counts nanoseconds where /proc counts 10 ms.
func (s subject) cpuTime() (time.Duration, error) {
	const schedClock = 2 // see clock_getcpuclockid(3)
	var spent unix.Timespec
	if err := unix.ClockGettime(int32(^s.PID()<<3|schedClock), &spent); err != nil {
		return 0, fmt.Errorf("read its CPU clock: %w. Its log ends:\n%s", err, lab.Tail(s.Logs(), 15))
	}
	return time.Duration(spent.Nano()), nil
}

func (s subject) noteMemory(u *use) error {
	process, err := procfs.NewProc(s.PID())
	if err != nil {
		return err
	}
	status, err := process.NewStatus()
	if resident := float64(status.VmRSS) / (1 << 20); resident > u.resident {
		u.resident, u.anonymous = resident, float64(status.RssAnon)/(1<<20)
	}
	return err
}

// scrape asks for gzip, as Prometheus does.
func (s subject) scrape(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, scrapeTimeout)
	defer cancel()
	code, body, err := lab.Get(ctx, s.url)
	return body, errors.Join(err, lab.Want(code == http.StatusOK, "a scrape gives %d", code))
}

// timeScrape also checks that the program has done the work.
func (s subject) timeScrape(ctx context.Context, containers int) (time.Duration, error) {
	var times []time.Duration
	for began := time.Now(); len(times) < timedScrapes && time.Since(began) < 2*time.Second; {
		start := time.Now()
		body, err := s.scrape(ctx)
		times = append(times, time.Since(start))
		series := strings.Count(body, "\n"+s.marker)
		if err = errors.Join(err, lab.Want(series >= containers, "it reports on %d of the %d containers", series, containers)); err != nil {
			return 0, err
		}
	}
	return median(times), nil
}
