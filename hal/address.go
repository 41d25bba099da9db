package hal

import (
	"fmt"
	"io/fs"
	"math"
	"strconv"
	"strings"
	"sync"
)

// leastTop is where a 32-bit process's addresses end under the least generous kernels.
// Most end at 3 GiB, and 64-bit kernels at 4 GiB.
const leastTop = 2 << 30

// AddressSpace returns the bytes that this process can map in all, what it has
// mapped for writing included. It binds only a 32-bit process.
var AddressSpace = sync.OnceValue(func() int64 {
	total, _ := hostAddresses()
	return total
})

// LargestMapping returns the most bytes that this process could map now in one piece.
func LargestMapping() int64 {
	_, gap := hostAddresses()
	return min(gap, math.MaxInt)
}

func hostAddresses() (total, gap int64) {
	if strconv.IntSize == 64 {
		return math.MaxInt64, math.MaxInt64
	}
	return readAddresses(host)
}

// readAddresses takes the last mapping, the stack, for the top. The total leaves
// out what Go has reserved, and the program's code.
func readAddresses(root fs.FS) (total, gap int64) {
	var last, barred int64
	for line := range strings.Lines(readText(root, "proc/self/maps")) {
		var start, end int64
		var access string
		// ARM's vector page is the kernel's, far above the top.
		if _, err := fmt.Sscanf(line, "%x-%x %s", &start, &end, &access); err != nil || strings.Contains(line, "[vectors]") {
			continue
		}
		if !strings.Contains(access, "w") {
			barred += end - start
		}
		gap, last = max(gap, start-last), end
	}
	return max(last, leastTop) - barred, max(gap, leastTop-last)
}
