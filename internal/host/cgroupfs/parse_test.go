package cgroupfs

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestParseCPUMax(t *testing.T) {
	for text, want := range map[string]Quota{
		"50000 100000\n": {0.5, 100 * time.Millisecond},
		"max 100000\n":   {0, 100 * time.Millisecond},
		"30000 10000":    {3, 10 * time.Millisecond},
	} {
		if got, err := parseCPUMax([]byte(text)); got != want || err != nil {
			t.Errorf("%q gives %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "max", "1 0", "a b", "1 2 3", "-5 100000"} {
		if got, err := parseCPUMax([]byte(text)); err == nil {
			t.Errorf("%q gives %v", text, got)
		}
	}
}

func TestAppendPIDs(t *testing.T) {
	if got := appendPIDs(nil, []byte("0\n12\n\n-3\nx\n34\n5")); !slices.Equal(got, []int{12, 34}) {
		t.Errorf("got %v", got)
	}
}

func FuzzFiles(f *testing.F) {
	f.Add([]byte("50000 100000\n"))
	f.Add([]byte("max\n0\n17\n"))
	f.Add([]byte("9223372036854771712\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if quota, err := parseCPUMax(data); err == nil && (quota.Period <= 0 || !(quota.Cores >= 0) || math.IsInf(quota.Cores, 0)) {
			t.Errorf("the quota is %v", quota)
		}
		if limit, _ := parseLimit(data); limit >= 1<<62 {
			t.Errorf("the limit is %d", limit)
		}
		if pids := appendPIDs(nil, data); len(pids) > 0 && slices.Min(pids) <= 0 {
			t.Errorf("the PIDs are %v", pids)
		}
	})
}

func FuzzNames(f *testing.F) {
	id := strings.Repeat("ab", 32)
	f.Add("kubepods-burstable-pod0a1b2c3d_1111.slice:cri-containerd:" + id)
	f.Add("crio-" + id + ".scope")
	f.Add("pod0a1b2c3d-1111")
	f.Fuzz(func(t *testing.T, name string) {
		if id, ok := parseContainer(name); ok && (len(id) != 64 || strings.Contains(name, "conmon")) {
			t.Errorf("the ID is %q", id)
		}
		if uid, ok := parsePod(name); ok && strings.Trim(uid, "0123456789abcdef-") != "" {
			t.Errorf("the UID is %q", uid)
		}
		if uid, id, ok := parseOutsidePod(name); ok && (uid == "" || !strings.Contains(name, id)) {
			t.Errorf("the UID is %q and the ID %q", uid, id)
		}
	})
}
