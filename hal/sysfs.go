package hal

import (
	"io/fs"
	"os"
	"strconv"
	"strings"
)

// host is this machine's root. Tests pass other machines' layouts instead.
var host = os.DirFS("/")

const deviceTree = "sys/firmware/devicetree/base/"

// readText returns a kernel file's trimmed text, or "" where the kernel does
// not offer the file. Device tree strings end in a NUL.
func readText(root fs.FS, name string) string {
	data, err := fs.ReadFile(root, name)
	if err != nil {
		return ""
	}
	return strings.Trim(string(data), " \t\n\x00")
}

// parseCounters reads lines of "name 123" or "Name: 123 kB", giving the latter
// in bytes. It passes over any other line.
func parseCounters(text string) map[string]int64 {
	counters := map[string]int64{}
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		n, err := strconv.ParseInt(fields[1], 10, 64)
		if err != nil {
			continue
		}
		if fields[len(fields)-1] == "kB" {
			n *= 1024
		}
		counters[strings.TrimSuffix(fields[0], ":")] = n
	}
	return counters
}
