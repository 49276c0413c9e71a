package kernfile

import (
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

func TestReadStopsAtItsLimit(t *testing.T) {
	var r Reader
	data, err := r.Read("/dev/zero")
	if err != nil || len(data) != maxSize {
		t.Fatalf("read %d bytes, error %v; want %d", len(data), err, maxSize)
	}
}

func TestAbsent(t *testing.T) {
	for errno, want := range map[syscall.Errno]bool{
		syscall.ENOENT: true, syscall.ENODEV: true, syscall.ESRCH: true, syscall.EACCES: false, syscall.EIO: false,
	} {
		if got := Absent(fmt.Errorf("wrapped: %w", &fs.PathError{Err: errno})); got != want {
			t.Errorf("Absent(%v) = %t", errno, got)
		}
	}
}

func TestListStopsAtItsLimit(t *testing.T) {
	dir := t.TempDir()
	for i := range 3 {
		if err := os.Mkdir(dir+"/"+strconv.Itoa(i), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	for limit, wantMore := range map[int]bool{0: true, 2: true, 3: false} {
		if names, more, err := List(dir, limit); len(names) != limit || more != wantMore || err != nil {
			t.Errorf("List(%d) = %v, %t, %v", limit, names, more, err)
		}
	}
}

func FuzzKey(f *testing.F) {
	f.Add("oom 1\noom_kill 2\n")
	f.Add("oom_kill_disable 1\noom_kill -1")
	f.Fuzz(func(t *testing.T, text string) {
		value, err := Key("oom_kill")([]byte(text))
		if err == nil && (!strings.Contains("\n"+text, "\noom_kill ") || !strings.Contains(text, strconv.FormatUint(value, 10))) {
			t.Errorf("found %d in %q", value, text)
		}
	})
}
