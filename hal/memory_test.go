package hal

import (
	"fmt"
	"maps"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"
)

const (
	mib = int64(1) << 20

	mountV2 = "24 1 179:2 / / rw - ext4 /dev/root rw\n" +
		"30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
	mountHybrid = "31 30 0:27 / /sys/fs/cgroup/unified rw shared:5 - cgroup2 cgroup2 rw\n" +
		"34 30 0:30 / /sys/fs/cgroup/cpuset rw shared:9 - cgroup cgroup rw,cpuset\n" +
		"35 30 0:31 / /sys/fs/cgroup/cpu,cpuacct rw shared:10 - cgroup cgroup rw,cpu,cpuacct\n" +
		"36 30 0:32 / /sys/fs/cgroup/memory rw shared:11 - cgroup cgroup rw,memory\n"
	unlimitedV1 = "9223372036854771712"
)

// layout maps paths to their text.
type layout map[string]string

func (l layout) fs() fstest.MapFS {
	root := fstest.MapFS{}
	for name, text := range l {
		root[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return root
}

func megabytes(n int64) string { return fmt.Sprintln(n * mib) }

var memoryCases = []struct {
	name             string
	files            layout
	total, available int64 // MiB, on a system with 8192 in all and 6144 available
}{
	{"no cgroups", nil, 8192, 6144},
	{"Pi OS, with the memory controller off", layout{
		"proc/self/cgroup": "0::/system.slice/pipit.service\n", "proc/self/mountinfo": mountV2,
		"sys/fs/cgroup/system.slice/pipit.service/cpu.max": "max 100000\n",
	}, 8192, 6144},
	{"v2 container, where cache is available and tmpfs is not", layout{
		"proc/self/cgroup": "0::/\n", "proc/self/mountinfo": mountV2,
		"sys/fs/cgroup/memory.max": megabytes(1024), "sys/fs/cgroup/memory.high": "max\n",
		"sys/fs/cgroup/memory.current": megabytes(1000),
		"sys/fs/cgroup/memory.stat": "file " + megabytes(800) + "shmem " + megabytes(100) +
			"active_file " + megabytes(300) + "inactive_file " + megabytes(400) + "slab_reclaimable " + megabytes(10),
	}, 1024, 734},
	{"v2 nested, where a sibling fills the parent", layout{
		"proc/self/cgroup": "0::/edge.slice/pipit.service\n", "proc/self/mountinfo": mountV2,
		"sys/fs/cgroup/edge.slice/memory.max":                   megabytes(2048),
		"sys/fs/cgroup/edge.slice/memory.current":               megabytes(1900),
		"sys/fs/cgroup/edge.slice/pipit.service/memory.max":     megabytes(1024),
		"sys/fs/cgroup/edge.slice/pipit.service/memory.current": megabytes(24),
	}, 1024, 148},
	{"v2 past memory.high", layout{
		"proc/self/cgroup": "0::/a\n", "proc/self/mountinfo": mountV2,
		"sys/fs/cgroup/a/memory.max": "max\n", "sys/fs/cgroup/a/memory.high": megabytes(500),
		"sys/fs/cgroup/a/memory.current": megabytes(510),
	}, 500, 0},
	{"a limit above the system's memory", layout{
		"proc/self/cgroup": "0::/\n", "proc/self/mountinfo": mountV2,
		"sys/fs/cgroup/memory.max": megabytes(65536), "sys/fs/cgroup/memory.current": megabytes(1),
	}, 8192, 6144},
	{"Jetson, hybrid and unlimited", layout{
		"proc/self/cgroup": "4:memory:/user.slice\n0::/user.slice\n", "proc/self/mountinfo": mountHybrid,
		"sys/fs/cgroup/memory/user.slice/memory.limit_in_bytes": unlimitedV1,
		"sys/fs/cgroup/memory/user.slice/memory.usage_in_bytes": megabytes(1),
		"sys/fs/cgroup/memory/user.slice/memory.stat":           "total_inactive_file " + megabytes(2),
	}, 8192, 6144},
	{"Pi OS with cgroup_enable=memory, MemoryMax on the service, and zram", layout{
		"proc/meminfo": "MemTotal:        1890304 kB\nMemFree:           61440 kB\nMemAvailable:    1638400 kB\n" +
			"Cached:          1572864 kB\nSwapFree:        1889280 kB\nCmaTotal:         524288 kB\nCmaFree:           40960 kB\n",
		"proc/self/cgroup": "0::/system.slice/pipit.service\n", "proc/self/mountinfo": mountV2,
		"sys/fs/cgroup/system.slice/memory.max":                    "max\n",
		"sys/fs/cgroup/system.slice/pipit.service/memory.max":      megabytes(1200),
		"sys/fs/cgroup/system.slice/pipit.service/memory.swap.max": "max\n",
		"sys/fs/cgroup/system.slice/pipit.service/memory.current":  megabytes(1190),
		"sys/fs/cgroup/system.slice/pipit.service/memory.stat":     "anon " + megabytes(10) + "inactive_file " + megabytes(1180),
	}, 1200, 1190},
	{"Docker on a Jetson whose GPU holds most of the memory", layout{
		"proc/meminfo": "MemTotal:        4059136 kB\nMemAvailable:     716800 kB\nSwapFree:        2029568 kB\n" +
			"NvMapMemFree:      65536 kB\nNvMapMemUsed:    2621440 kB\nHugePages_Total:       0\n",
		"proc/self/cgroup":                                 "9:memory:/docker/4f1c\n1:name=systemd:/docker/4f1c\n0::/system.slice/containerd.service\n",
		"proc/self/mountinfo":                              "9 7 0:32 /docker/4f1c /sys/fs/cgroup/memory ro master:16 - cgroup cgroup rw,memory\n",
		"sys/fs/cgroup/memory/memory.limit_in_bytes":       megabytes(2048),
		"sys/fs/cgroup/memory/memory.memsw.limit_in_bytes": megabytes(4096),
		"sys/fs/cgroup/memory/memory.usage_in_bytes":       megabytes(48),
	}, 2048, 700},
	{"v1 nested", layout{
		"proc/self/cgroup": "0::/\n4:memory:/a/b:c\n", "proc/self/mountinfo": mountHybrid,
		"sys/fs/cgroup/memory/a/b:c/memory.limit_in_bytes": unlimitedV1,
		"sys/fs/cgroup/memory/a/memory.limit_in_bytes":     megabytes(5000),
		"sys/fs/cgroup/memory/a/memory.usage_in_bytes":     megabytes(4900),
		"sys/fs/cgroup/memory/a/memory.stat": "inactive_file 0\ntotal_inactive_file " + megabytes(4000) +
			"total_active_file " + megabytes(200),
	}, 5000, 4300},
	{"v1 container with its subtree mounted, limited from above", layout{
		"proc/self/cgroup": "4:memory:/pods/web 1\n",
		"proc/self/mountinfo": "8 7 0:32 /pods/web /other ro - cgroup cgroup rw,memory\n" +
			`9 7 0:32 /pods/web\0401 /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory` + "\n",
		"other/memory.limit_in_bytes":                megabytes(1),
		"sys/fs/cgroup/memory/memory.limit_in_bytes": unlimitedV1,
		"sys/fs/cgroup/memory/memory.usage_in_bytes": megabytes(12),
		"sys/fs/cgroup/memory/memory.stat":           "hierarchical_memory_limit " + megabytes(512),
	}, 512, 500},
	{"a group outside the cgroup namespace", layout{
		"proc/self/cgroup": "0::/../other\n", "proc/self/mountinfo": mountV2,
		"sys/fs/cgroup/memory.max": megabytes(1),
	}, 8192, 6144},
}

func TestMemoryOnLayouts(t *testing.T) {
	for _, c := range memoryCases {
		t.Run(c.name, func(t *testing.T) {
			files := layout{"proc/meminfo": "MemTotal:  8388608 kB\nMemFree:  1024 kB\nMemAvailable:  6291456 kB\nSwapFree: 999999 kB\n"}
			maps.Copy(files, c.files)
			got, err := readMemory(files.fs())
			if want := (Memory{c.total * mib, c.available * mib}); err != nil || got != want {
				t.Errorf("got %+v, %v; want %+v", got, err, want)
			}
		})
	}
}

func TestMemoryWithoutProc(t *testing.T) {
	if _, err := readMemory(fstest.MapFS{}); err == nil || !strings.Contains(err.Error(), "/proc/meminfo") {
		t.Errorf("got %v", err)
	}
}

func TestAnonymousLeavesOutFiles(t *testing.T) {
	const pi5Page = 16 << 10
	if got, err := anonymous(layout{"proc/self/statm": "90000 2000 1488 900 0 7000 0\n"}.fs(), pi5Page); got != 8*mib || err != nil {
		t.Errorf("%d, %v", got, err)
	}
	if _, err := anonymous(fstest.MapFS{}, pi5Page); err == nil {
		t.Error("no error without /proc")
	}
}

func TestResidentFollowsTouchedMemory(t *testing.T) {
	before, err := Resident()
	if err != nil {
		t.Fatal(err)
	}
	block := make([]byte, 64*mib)
	for i := 0; i < len(block); i += 4096 {
		block[i] = 1
	}
	after, err := Resident()
	runtime.KeepAlive(block)
	if err != nil || after-before < 48*mib {
		t.Errorf("64 MiB took Resident from %d to %d, %v", before, after, err)
	}
	if m, err := ReadMemory(); err != nil || m.Total < after || m.Available <= 0 || m.Available > m.Total {
		t.Errorf("ReadMemory gave %+v, %v", m, err)
	}
}

func FuzzKernelFiles(f *testing.F) {
	for _, c := range memoryCases {
		f.Add(c.files["proc/self/cgroup"], c.files["proc/self/mountinfo"], c.files["sys/fs/cgroup/memory.stat"], "150000 100000")
	}
	f.Fuzz(func(t *testing.T, membership, mounts, stat, quota string) {
		root := layout{
			"proc/meminfo": "MemTotal: 8 kB\nMemAvailable: 4 kB", "proc/self/cgroup": membership, "proc/self/mountinfo": mounts,
			"sys/fs/cgroup/memory.stat": stat, "sys/fs/cgroup/cpu.max": quota,
		}.fs()
		if m, err := readMemory(root); err != nil || m.Available < 0 || m.Available > 4096 {
			t.Errorf("memory: %+v, %v", m, err)
		}
		if cores := withinQuota(root, 4); cores < 1 || cores > 4 {
			t.Errorf("%d cores of 4", cores)
		}
	})
}
