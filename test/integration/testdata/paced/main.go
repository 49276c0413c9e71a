// Command paced is a load of known need: at a fixed rate, each worker gets a job of a fixed CPU time.
// Jobs that it falls behind with are kept, as a server's requests would be.
package main

import (
	"flag"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

func main() {
	workers := flag.Int("workers", 1, "goroutines")
	work := flag.Duration("work", time.Millisecond, "CPU time of one job")
	every := flag.Duration("every", 10*time.Millisecond, "time between one worker's jobs")
	flag.Parse()
	fmt.Println("loaded")
	for range *workers {
		go func() {
			for due := time.Now(); ; due = due.Add(*every) {
				time.Sleep(time.Until(due))
				spin(*work)
			}
		}()
	}
	select {}
}

func spin(d time.Duration) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for end := threadTime() + d; threadTime() < end; {
	}
}

func threadTime() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now); err != nil {
		panic(err)
	}
	return time.Duration(now.Nano())
}
