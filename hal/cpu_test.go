package hal

import (
	"runtime"
	"testing"

	"golang.org/x/sys/cpu"
)

func TestFeaturesAgreeWithXSys(t *testing.T) {
	c := DetectCPU()
	t.Logf("%+v", c)
	// x/sys/cpu has no flag for F16C, which every CPU with FMA has.
	if c.AVX2 != (cpu.X86.HasAVX2 && cpu.X86.HasFMA) || c.NEON != cpu.ARM64.HasASIMD || c.DotProd != cpu.ARM64.HasASIMDDP {
		t.Errorf("x/sys/cpu disagrees: %+v %+v", cpu.X86, cpu.ARM64)
	}
	if c.Name == "" || c.Arch != runtime.GOARCH || c.Cores < 1 || c.Cores > runtime.NumCPU() {
		t.Error("the name, architecture or core count is wrong")
	}
}

func TestCoresWithinQuota(t *testing.T) {
	v2 := func(parent, own string) layout {
		return layout{
			"proc/self/cgroup": "0::/a/b\n", "proc/self/mountinfo": mountV2,
			"sys/fs/cgroup/a/cpu.max": parent, "sys/fs/cgroup/a/b/cpu.max": own,
		}
	}
	v1 := func(quota string) layout {
		return layout{
			"proc/self/cgroup": "5:cpuset:/\n3:cpu,cpuacct:/a\n0::/\n", "proc/self/mountinfo": mountHybrid,
			"sys/fs/cgroup/cpu,cpuacct/a/cpu.cfs_quota_us": quota, "sys/fs/cgroup/cpu,cpuacct/a/cpu.cfs_period_us": "50000\n",
		}
	}
	for name, c := range map[string]struct {
		files layout
		want  int
	}{
		"no cgroups":     {nil, 8},
		"v2 unlimited":   {v2("max 100000\n", "max 100000\n"), 8},
		"v2 a tenth":     {v2("max 100000\n", "10000 100000\n"), 1},
		"v2 parent":      {v2("250000 100000\n", "400000 100000\n"), 3},
		"v2 above cores": {v2("max 100000\n", "6400000 100000\n"), 8},
		"v1 unlimited":   {v1("-1\n"), 8},
		"v1 two":         {v1("100000\n"), 2},
	} {
		if got := withinQuota(c.files.fs(), 8); got != c.want {
			t.Errorf("%s: %d cores, want %d", name, got, c.want)
		}
	}
}

func BenchmarkDetectCPU(b *testing.B) {
	for b.Loop() {
		DetectCPU()
	}
}
