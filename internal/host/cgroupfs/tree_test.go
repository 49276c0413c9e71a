package cgroupfs

import (
	"testing"

	"github.com/nodesteward/nodesteward/internal/host/kernfile"
	"github.com/nodesteward/nodesteward/test/lab/hostfake"
)

// The library gives zeros both for a cgroup that has gone and for one that has yet to run.
func TestOnlyACgroupThatExistsReadsAsZeros(t *testing.T) {
	for _, version := range []hostfake.Version{hostfake.V2, hostfake.V1, hostfake.V1Joined, hostfake.Hybrid} {
		t.Run(string(version), func(t *testing.T) {
			host := hostfake.New(t, version)
			app := host.Cgroup("/app", 0)
			app.Usage, app.Memory = 0, 0
			app.Save()
			tree, err := Open(host.CgroupRoot)
			if err != nil {
				t.Fatal(err)
			}
			if cpu, err := tree.CPU(app.Path); cpu.Usage != known(0) || err != nil {
				t.Errorf("before it has run, the CPU is %+v, %v", cpu, err)
			}
			if memory, err := tree.Memory(app.Path); memory.WorkingSet != known(0) || err != nil {
				t.Errorf("before it has run, the memory is %+v, %v", memory, err)
			}

			app.Remove()
			if cpu, err := tree.CPU(app.Path); !kernfile.Absent(err) {
				t.Errorf("once it has gone, the CPU is %+v, %v", cpu, err)
			}
			if memory, err := tree.Memory(app.Path); memory != (Memory{}) || err != nil {
				t.Errorf("once it has gone, the memory is %+v, %v", memory, err)
			}
			if kills, err := tree.OOMKills(app.Path); kills.Known || err != nil {
				t.Errorf("once it has gone, the kills are %+v, %v", kills, err)
			}
		})
	}
}
