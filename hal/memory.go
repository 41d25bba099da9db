package hal

import (
	"fmt"
	"io/fs"
	"math"
	"os"
)

// Memory is the RAM open to this process, in bytes. Swap does not count.
type Memory struct {
	Total     int64 `json:"total"`
	Available int64 `json:"available"` // includes cache that the kernel can reclaim
}

// ReadMemory returns the least of the system's memory and that of each
// enclosing cgroup, v1 or v2.
func ReadMemory() (Memory, error) { return readMemory(host) }

// Resident returns the bytes of RAM that this process occupies.
func Resident() (int64, error) {
	counters, err := readCounters(host, "proc/self/status", "VmRSS")
	return counters["VmRSS"], err
}

// Anonymous returns the part of Resident that no file backs, which the kernel cannot reclaim.
func Anonymous() (int64, error) { return anonymous(host, os.Getpagesize()) }

// anonymous reads statm, since status lacks the figure before Linux 4.5.
func anonymous(root fs.FS, pageSize int) (int64, error) {
	var size, resident, shared int64
	if _, err := fmt.Sscan(readText(root, "proc/self/statm"), &size, &resident, &shared); err != nil {
		return 0, fmt.Errorf("cannot read /proc/self/statm: Linux with /proc mounted is required: %w", err)
	}
	return (resident - shared) * int64(pageSize), nil
}

func readMemory(root fs.FS) (Memory, error) {
	system, err := readCounters(root, "proc/meminfo", "MemAvailable")
	if err != nil {
		return Memory{}, err
	}
	m := Memory{Total: system["MemTotal"], Available: system["MemAvailable"]}
	for _, g := range cgroups(root, "memory") {
		limit, used := g.memory()
		m.Total = min(m.Total, limit)
		m.Available = min(m.Available, max(0, limit-max(0, used)))
	}
	return m, nil
}

// readCounters parses a file of counters that must include the needed one.
func readCounters(root fs.FS, name, needed string) (map[string]int64, error) {
	counters := parseCounters(readText(root, name))
	if _, ok := counters[needed]; !ok {
		return nil, fmt.Errorf("cannot read %s from /%s: Linux with /proc mounted is required", needed, name)
	}
	return counters, nil
}

// memory returns a group's limit and the bytes that it could not give back.
// The file lists are reclaimable; "cache" and "file" would also count tmpfs,
// which is not.
func (g cgroup) memory() (limit, used int64) {
	stat := parseCounters(g.text("memory.stat"))
	if g.v1 {
		used, _ = g.number("memory.usage_in_bytes")
		limit = g.limit("memory.limit_in_bytes")
		if inherited, ok := stat["hierarchical_memory_limit"]; ok {
			limit = min(limit, inherited) // from ancestors that a container cannot see
		}
		return limit, used - stat["total_active_file"] - stat["total_inactive_file"]
	}
	used, _ = g.number("memory.current")
	// Past memory.high a process is throttled almost to a halt.
	limit = min(g.limit("memory.max"), g.limit("memory.high"))
	return limit, used - stat["active_file"] - stat["inactive_file"] - stat["slab_reclaimable"]
}

func (g cgroup) limit(file string) int64 {
	if n, ok := g.number(file); ok {
		return n
	}
	return math.MaxInt64
}
