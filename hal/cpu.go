// Package hal describes the device: its board, CPU, memory, disk, heat and name.
//
// It reads Linux's /proc and /sys. Figures are what this process may use, so
// they follow its CPU affinity and its cgroup.
package hal

import (
	"cmp"
	"io/fs"
	"runtime"
	"strconv"
	"strings"

	"github.com/klauspost/cpuid/v2"
)

// CPU is the processor as this process sees it.
type CPU struct {
	Name     string   `json:"name"`     // the brand on x86, the board on ARM
	Arch     string   `json:"arch"`     // as GOARCH
	Features []string `json:"features"` // empty on 32-bit ARM
	Cores    int      `json:"cores"`    // usable under affinity, cgroup quota and GOMAXPROCS
	AVX2     bool     `json:"avx2"`     // with FMA and F16C, and enabled by the OS
	NEON     bool     `json:"neon"`     // 64-bit Advanced SIMD
	DotProd  bool     `json:"dotprod"`  // SDOT and UDOT
}

// DetectCPU describes the processor. It reads a few small kernel files.
func DetectCPU() CPU {
	// cpuid fills this in at start-up, reading only registers that the kernel
	// says are readable. Its DetectARM skips that check and can fault.
	id := &cpuid.CPU
	return CPU{
		Name:     cmp.Or(id.BrandName, readText(host, deviceTree+"model"), id.VendorString, runtime.GOARCH),
		Arch:     runtime.GOARCH,
		Features: id.FeatureSet(),
		Cores:    withinQuota(host, min(runtime.NumCPU(), runtime.GOMAXPROCS(0))),
		AVX2:     id.Supports(cpuid.AVX2, cpuid.FMA3, cpuid.F16C),
		NEON:     id.Supports(cpuid.ASIMD),
		DotProd:  id.Supports(cpuid.ASIMD, cpuid.ASIMDDP),
	}
}

// withinQuota lowers cores to the tightest cgroup CPU quota, rounded up.
// GOMAXPROCS is not enough: it never goes below two and ignores parent groups.
func withinQuota(root fs.FS, cores int) int {
	for _, g := range cgroups(root, "cpu") {
		if quota, period := g.cpuQuota(); quota > 0 && period > 0 {
			cores = int(min(int64(cores), (quota-1)/period+1))
		}
	}
	return cores
}

// cpuQuota returns the microseconds of CPU time allowed in each period.
// The quota is not positive when there is none.
func (g cgroup) cpuQuota() (quota, period int64) {
	if g.v1 {
		quota, _ = g.number("cpu.cfs_quota_us")
		period, _ = g.number("cpu.cfs_period_us")
		return quota, period
	}
	q, p, _ := strings.Cut(g.text("cpu.max"), " ")
	quota, _ = strconv.ParseInt(q, 10, 64) // "max" gives 0
	period, _ = strconv.ParseInt(p, 10, 64)
	return quota, period
}
