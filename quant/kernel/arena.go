package kernel

import (
	"fmt"
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Arena hands out zeroed memory from outside the Go heap, and returns it all at once.
//
// The zero Arena only counts: it hands out nil. Running the same code on a counting
// arena and then on a real one is what keeps a footprint equal to its allocations.
type Arena struct {
	data []byte
	used int64
}

// NewArena reserves size bytes. A page becomes resident when it is first touched.
func NewArena(size int64) (*Arena, error) {
	if size > math.MaxInt {
		return nil, fmt.Errorf("%d bytes do not fit in a 32-bit address space; use the 64-bit build", size)
	}
	data, err := unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, fmt.Errorf("reserve %d bytes of memory: %w", size, err)
	}
	// Huge pages save page faults while loading and TLB misses afterwards. It is only a hint.
	_ = unix.Madvise(data, unix.MADV_HUGEPAGE)
	return &Arena{data: data}, nil
}

// Used is the number of bytes handed out so far.
func (a *Arena) Used() int64 { return a.used }

// Bytes hands out n bytes that start on a cache line.
func (a *Arena) Bytes(n int64) []byte {
	start := a.used
	a.used += (n + cacheLine - 1) &^ (cacheLine - 1)
	if a.data == nil {
		return nil
	}
	return a.data[start : start+n : start+n]
}

// Slice hands out n values of a type without pointers.
func Slice[T any](a *Arena, n int) []T {
	var element T
	return View[T](a.Bytes(int64(n) * int64(unsafe.Sizeof(element))))
}

// View reads memory from an arena as values of a type without pointers.
func View[T any](b []byte) []T {
	var element T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(element)))
}

// Floats hands out n floats.
func (a *Arena) Floats(n int) []float32 { return Slice[float32](a, n) }

// Rows hands out a buffer of width floats for each token.
func (a *Arena) Rows(tokens, width int) Rows {
	return Rows{a.Floats(tokens * Stride(width)), Stride(width)}
}

// Release returns the whole pages within b, which is from an arena, to the system.
// They stay usable, and read as zeros. The bytes around them are kept.
func Release(b []byte) {
	page := os.Getpagesize()
	lead := int(-uintptr(unsafe.Pointer(unsafe.SliceData(b))) % uintptr(page))
	if whole := (len(b) - lead) / page * page; whole > 0 {
		_ = unix.Madvise(b[lead:][:whole], unix.MADV_DONTNEED) // fails only for locked memory, which then stays
	}
}

// Close returns the memory to the system. Nothing that the arena handed out may be used afterwards.
func (a *Arena) Close() {
	_ = unix.Munmap(a.data) // fails only for memory that is not mapped, as on a second Close
	a.data = nil
}
