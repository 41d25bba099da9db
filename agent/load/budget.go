package load

import (
	"runtime/debug"

	"github.com/pipit/pipit/hal"
	"github.com/pipit/pipit/quant/kernel"
)

// What a process holds without any model. BenchmarkNeed in the command's tests checks them.
const (
	programBytes = 28 << 20  // the executable's pages
	runtimeBytes = 16 << 20  // Go's runtime, the broker, the database and garbage
	threadBytes  = 256 << 10 // a thread's stack, allocator caches and quantizing buffer
	jobBytes     = 4 << 20   // always there for jobs; more is theirs only if the budget has it to spare
)

// Device is what models run on.
type Device struct {
	Tier    *kernel.Tier
	Pool    *kernel.Pool
	KVCache string // for loads that state none; empty is int8
	Limit   int64  // bytes for the whole process, or 0
	// Memory returns the most that the system would let the process hold now.
	Memory func() (int64, error)
	// Contiguous returns the most that could be mapped now in one piece. Nil means no limit.
	Contiguous func() int64
}

// HostMemory is a Device's Memory on this machine. Pages of files are left out of
// what the process holds, since the system counts them as available already.
func HostMemory() (int64, error) {
	held, err := hal.Anonymous() // first, so that a page touched in between counts as neither
	if err != nil {
		return 0, err
	}
	memory, err := hal.ReadMemory()
	return min(memory.Available+held, memory.Total, hal.AddressSpace()), err
}

// BoardMemory is the Memory of another device, with so much RAM and nothing else
// to do. Firmware, the kernel and a system without a desktop take their share.
func BoardMemory(ram int64) func() (int64, error) {
	return func() (int64, error) { return max(ram-(160<<20)-ram/8, 0), nil }
}

// Budget is the memory open to the whole process at one moment, in bytes.
type Budget struct {
	Available int64 // for the process's need
	Reserve   int64 // kept back beyond that, for page tables, sockets and messages in transit
	system    int64 // what Available would be without a Limit
}

// Budget reads the memory that is available now.
func (d Device) Budget() (Budget, error) {
	system, err := d.Memory()
	least := system
	if d.Limit > 0 {
		least = min(system, d.Limit)
	}
	return Budget{Available: usable(least), Reserve: least - usable(least), system: usable(system)}, err
}

// Bearable returns the need above which other programs count as having taken memory. Half
// of the reserve goes first, or a close fit would not outlast the system's ups and downs.
func (b Budget) Bearable() int64 { return b.system + b.Reserve/2 }

// usable takes off the reserve. Its floor covers what a burst of large jobs costs the embedded
// broker: 8 MiB blocks of its store, and several copies of each message.
func usable(bytes int64) int64 { return max(bytes-min(max(bytes/32, 32<<20), 64<<20), 0) }

// limitFor returns the least Limit, in whole MiB, that makes a need available.
func limitFor(need int64) int64 {
	limit := need &^ (1<<20 - 1)
	for usable(limit) < need {
		limit += 1 << 20
	}
	return limit
}

// givenHeapLimit is GOMEMLIMIT, which is never raised.
var givenHeapLimit = debug.SetMemoryLimit(-1)

// BoundHeap makes the garbage collector keep within what the models in use leave of b.
// It never asks for less than was promised, which would only keep the collector busy.
func (d Device) BoundHeap(b Budget, use Use) {
	heap := max(b.Available, d.Need(use).Total()) - programBytes
	for _, m := range use.Models {
		heap -= m.mapped
	}
	debug.SetMemoryLimit(min(heap, givenHeapLimit))
}
