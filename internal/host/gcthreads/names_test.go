package gcthreads

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/test/lab/hostfake"
)

func TestRuntimesAreKnownByTheirThreads(t *testing.T) {
	const jvm = "java|java|VM Thread|"
	for names, want := range map[string]string{
		jvm + "VM Periodic Tas":                                 "{hotspot serial true} [0 0 1]",
		jvm + "Common-Cleaner|java|java":                        "{hotspot serial true} [0 0 1]",
		jvm + "java|java":                                       "{hotspot unknown false} [0 0 0]",
		jvm + "ParGC Thread#0|ParGC Thread#1":                   "{hotspot parallel true} [2 0 1]",
		jvm + "GC task thread#|GC task thread#":                 "{hotspot parallel true} [2 0 1]",
		jvm + "GC Thread#0":                                     "{hotspot parallel true} [1 0 1]",
		jvm + "GC Thread#0|CMS Main Thread|CMS Thread#0":        "{hotspot cms true} [1 2 1]",
		jvm + "Gang worker#0 (|Concurrent Mark":                 "{hotspot cms true} [1 1 1]",
		jvm + "Gang worker#10 |G1 Main Concurr":                 "{hotspot g1 true} [1 1 1]",
		jvm + "GC Thread#0|G1 Marker#0|G1 StrDedup":             "{hotspot g1 true} [1 2 1]",
		jvm + "GC Thread#0|G1 Conc#0|G1 Refine#0|G1 Service":    "{hotspot g1 true} [1 3 1]",
		jvm + "ZWorker#0|ZDriver|ZStat|RuntimeWorker#0":         "{hotspot zgc true} [1 3 1]",
		jvm + "XWorker#0|XDirector":                             "{hotspot zgc true} [1 1 1]",
		jvm + "ZWorkerYoung#0|ZWorkerOld#0|ZUncommitter#0":      "{hotspot zgc true} [2 1 1]",
		jvm + "Shenandoah GC T|Shenandoah Cont":                 "{hotspot shenandoah true} [1 1 1]",
		jvm + "Shenand..eads#0|Shenand..ads#10|Shenand..Thread": "{hotspot shenandoah true} [2 1 1]",
		jvm + "ShenWorker#0|ShenControl|ShenUncommit":           "{hotspot shenandoah true} [1 2 1]",
		jvm + "ShenWorker#0|Safepoi..read#0|Safepoi..ead#10":    "{hotspot shenandoah true} [1 2 1]",
		jvm + "G1 Refi..ontrol|G1 Refi..kers#0|G1 Refi..ers#10": "{hotspot g1 true} [0 3 1]",
		jvm + "ZWorker..ng#100|Runtime..ker#10|StringD..Thread": "{hotspot zgc true} [1 2 1]",
		"java|main|GC Worker|GC Slave|Concurrent Mark":          "{openj9 unknown true} [2 1 0]",
		"dotnet|.NET Server GC|.NET Server GC|.NET BGC":         "{dotnet server true} [2 1 0]",
		"dotnet|.NET BGC":                                       "{dotnet workstation false} [0 0 0]",
		"java|java|java":                                        "{unknown unknown false} [0 0 0]",
		"MainThread|V8Worker|V8Worker":                          "{  false} [0 0 0]",
		"server|GC|Zebra|X#1|GC Threads#1|a) b\n|cut \xe2\x82":  "{  false} [0 0 0]",
	} {
		host := hostfake.New(t, hostfake.V2)
		process := host.Cgroup("/app", 1).Start(time.Unix(1, 0), strings.Split(names, "|")...)
		proc, err := Open(host.ProcRoot)
		if err != nil {
			t.Fatal(err)
		}
		reading, err := new(Tracker).Read(proc, []int{process.PID}, MaxThreads, true, time.Now())
		if got := fmt.Sprint(reading.Identity, reading.Threads); got != want || err != nil {
			t.Errorf("%q: got %s, %v; want %s", names, got, err, want)
		}
	}
}

func FuzzThreadNames(f *testing.F) {
	f.Add("GC Thread#12")
	f.Fuzz(func(t *testing.T, text string) {
		if k := classify(text); k.role > Roles || (k.role == Worker && !identify(k.hint, 0).Measured) {
			t.Errorf("%q is %v", text, k)
		}
	})
}
