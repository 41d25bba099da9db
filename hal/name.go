package hal

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
)

const (
	maxNameBytes  = 64
	nameHashBytes = 4
)

// DeviceName returns the default device name: the host name and a hash of the
// board's serial number or MAC address, as in "raspberrypi-3fa94c07". Boards
// that run copies of one card get different names, and each keeps its own.
func DeviceName() string {
	hostname, _ := os.Hostname() // without one the hash still tells devices apart
	return deviceName(host, hostname)
}

func deviceName(root fs.FS, hostname string) string {
	sum := sha256.Sum256([]byte(cmp.Or(serialNumber(root), macAddress(root), hostname)))
	suffix := fmt.Sprintf("-%x", sum[:nameHashBytes])
	label, _, _ := strings.Cut(hostname, ".") // the domain changes with the network
	label = cmp.Or(strings.Map(nameRune, label), "pipit")
	return label[:min(len(label), maxNameBytes-len(suffix))] + suffix
}

// nameRune replaces what a device name may not hold.
func nameRune(r rune) rune {
	if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '_' {
		return r
	}
	return '-'
}

// serialNumber does not try DMI's: only root can read that, and every user
// must arrive at the same name.
func serialNumber(root fs.FS) string {
	return unlessZero(readText(root, deviceTree+"serial-number"))
}

// macAddress returns the first burnt-in address of a physical interface.
// Bridges, tunnels and randomized addresses come and go, so they do not count.
func macAddress(root fs.FS) string {
	devices, _ := fs.Glob(root, "sys/class/net/*/device") // the pattern is well formed
	for _, device := range devices {
		dir := path.Dir(device)
		address := unlessZero(readText(root, dir+"/address"))
		if address != "" && readText(root, dir+"/addr_assign_type") == "0" {
			return address
		}
	}
	return ""
}

// unlessZero drops the all-zero placeholder of unprogrammed hardware.
func unlessZero(id string) string {
	if strings.Trim(id, "0:") == "" {
		return ""
	}
	return id
}
