package kernfile

import (
	"errors"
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
	data, err := r.Read(Path{Root: "/dev", Name: "zero"})
	if err != nil || len(data) != maxSize {
		t.Fatalf("read %d bytes, error %v; want %d", len(data), err, maxSize)
	}
}

func TestEnterChangesNoResult(t *testing.T) {
	root := t.TempDir()
	var r Reader
	for _, dir := range []string{"/a", "/ab"} {
		if err := errors.Join(os.Mkdir(root+dir, 0o700), os.WriteFile(root+dir+"/file", []byte(dir), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	if r.Enter(root, "/none") || !r.Enter(root, "/a") {
		t.Error("wrong about which directory exists")
	}
	defer r.Leave()
	for _, dir := range []string{"/a", "/ab"} {
		if data, err := r.Read(Path{root, dir, "file"}); string(data) != dir || err != nil {
			t.Errorf("%s/file holds %q, %v", dir, data, err)
		}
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
