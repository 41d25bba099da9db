package hal

import (
	"cmp"
	"io/fs"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// Board returns the machine's name, such as "Raspberry Pi 5 Model B Rev 1.0", or "" if it has none.
func Board() string { return readBoard(host) }

func readBoard(root fs.FS) string {
	return cmp.Or(readText(root, deviceTree+"model"), dmiName(root, "sys_vendor", "product_name"), dmiName(root, "board_vendor", "board_name"))
}

// dmiName passes over the placeholders that the makers of PC boards leave in.
func dmiName(root fs.FS, vendorFile, nameFile string) string {
	const dmi = "sys/class/dmi/id/"
	vendor, name := readText(root, dmi+vendorFile), readText(root, dmi+nameFile)
	switch strings.ToLower(name) {
	case "", "default string", "to be filled by o.e.m.", "system product name":
		return ""
	}
	if strings.HasPrefix(name, vendor) {
		return name
	}
	return vendor + " " + name
}

// CouldRun64 tells whether this is the 32-bit ARM build on a kernel that runs the arm64 one.
func CouldRun64() bool {
	var system unix.Utsname
	return unix.Uname(&system) == nil && couldRun64(runtime.GOARCH, unix.ByteSliceToString(system.Machine[:]))
}

// A 64-bit kernel calls itself armv8l to a process with the 32-bit personality.
func couldRun64(arch, machine string) bool {
	return arch == "arm" && (machine == "aarch64" || machine == "armv8l")
}
