package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/realcgroup"
)

const (
	// ThreadsCommand is the lab's hidden command that calls PlayJVM.
	ThreadsCommand = "bench-threads"
	gcThreadsEach  = 100
	appThreadsEach = 50
	// stirEvery is how often each process and thread runs. A sampler may pass over a cgroup that is idle.
	stirEvery = 4 * time.Second
)

// workload is real processes in real cgroups, laid out as a kubelet would. Each runs until its input closes.
type workload struct {
	tree *realcgroup.Subtree
	apps []string // the cgroups of the pods' first containers

	mu        sync.Mutex
	inputs    []io.WriteCloser
	processes []*exec.Cmd
}

func (w *workload) add(pod *corev1.Pod) error {
	podCgroup := "/kubepods/pod" + string(pod.UID)
	cgroup := func(container string) string {
		return podCgroup + "/" + strings.TrimPrefix(lab.ContainerID(pod, container), "containerd://")
	}
	w.apps = append(w.apps, cgroup(pod.Spec.Containers[0].Name))
	err := errors.Join(w.tree.Make(cgroup("sandbox")), w.tree.Limit(podCgroup, 1))
	for _, container := range pod.Spec.Containers {
		if path := cgroup(container.Name); err == nil {
			err = errors.Join(w.tree.Make(path), w.tree.Limit(path, 0.5), w.start(path, "cat"))
		}
	}
	return err
}

// addGCThreads starts stand-ins for JVMs, with a hundred GC threads each.
func (w *workload) addGCThreads(count int) error {
	self, err := os.Executable()
	for i := 0; count > 0 && err == nil; i, count = i+1, count-gcThreadsEach {
		err = w.start(w.apps[i%len(w.apps)], self, ThreadsCommand, strconv.Itoa(min(count, gcThreadsEach)))
	}
	return err
}

func (w *workload) start(cgroup string, args ...string) error {
	cmd := w.tree.Command(cgroup, args...)
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.inputs, w.processes = append(w.inputs, input), append(w.processes, cmd)
	return nil
}

// stir wakes every process once in each stirEvery, a part of them at a time.
func (w *workload) stir(ctx context.Context) {
	const parts = 40
	for part := 0; pause(ctx, stirEvery/parts) == nil; part = (part + 1) % parts {
		w.mu.Lock()
		for i := part; i < len(w.inputs); i += parts {
			_, _ = w.inputs[i].Write([]byte{'.'}) // one that has died shows in the check of the scrape
		}
		w.mu.Unlock()
	}
}

// stopFrom ends all but the first so many processes.
func (w *workload) stopFrom(keep int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, input := range w.inputs[keep:] {
		_ = input.Close()
	}
	for _, process := range w.processes[keep:] {
		_ = process.Wait() // only its end matters
	}
	w.inputs, w.processes = w.inputs[:keep], w.processes[:keep]
}

// PlayJVM starts threads with HotSpot's names, and wakes them all for each byte of input.
// A real JVM would let most of a large pool sleep, which costs a sampler less.
func PlayJVM(gcThreads int, input io.Reader) error {
	runtime.LockOSThread()
	var wakes []chan struct{}
	for i := range gcThreads + appThreadsEach {
		name := fmt.Sprintf("GC Thread#%d", i)
		if i >= gcThreads {
			name = fmt.Sprintf("http-exec-%d", i)
		}
		wake, named := make(chan struct{}), make(chan error)
		go func() {
			runtime.LockOSThread() // from here on, Go starts new threads from a clean one, which keeps its own name
			named <- os.WriteFile("/proc/thread-self/comm", []byte(name), 0)
			for {
				<-wake
			}
		}()
		if err := <-named; err != nil {
			return err
		}
		wakes = append(wakes, wake)
	}
	for {
		if _, err := input.Read(make([]byte, 1)); err != nil {
			return nil //nolint:nilerr // the end of the input is the order to stop
		}
		for _, wake := range wakes {
			wake <- struct{}{}
		}
	}
}
