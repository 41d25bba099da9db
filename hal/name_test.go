package hal

import (
	"maps"
	"regexp"
	"strings"
	"testing"
)

func nic(name, address, assignType string) layout {
	dir := "sys/class/net/" + name
	return layout{dir + "/device/uevent": "", dir + "/address": address + "\n", dir + "/addr_assign_type": assignType + "\n"}
}

func nameOf(parts ...layout) string {
	files := layout{}
	for _, part := range parts {
		maps.Copy(files, part)
	}
	return deviceName(files.fs(), "raspberrypi")
}

func TestBoardsWithOneHostNameDiffer(t *testing.T) {
	serial := func(text string) layout { return layout{deviceTree + "serial-number": text + "\x00"} }
	seen := map[string]bool{}
	for _, name := range []string{
		nameOf(serial("10000000a1")), nameOf(serial("10000000a2")),
		nameOf(serial("0000000000"), nic("eth0", "dc:a6:32:00:00:01", "0")),
		nameOf(serial("0000000000"), nic("eth0", "dc:a6:32:00:00:02", "0")),
	} {
		if seen[name] || !strings.HasPrefix(name, "raspberrypi-") {
			t.Errorf("%s after %v", name, seen)
		}
		seen[name] = true
	}
}

func TestNameIgnoresPassingInterfaces(t *testing.T) {
	wired := nic("eth0", "dc:a6:32:00:00:01", "0")
	bridge := layout{"sys/class/net/docker0/address": "02:42:00:00:00:09\n", "sys/class/net/docker0/addr_assign_type": "0\n"}
	if got, want := nameOf(wired, bridge, nic("can0", "", "0"), nic("end0", "aa:00:00:00:00:07", "1")), nameOf(wired); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestNameIsAlwaysValid(t *testing.T) {
	valid := regexp.MustCompile(`^[A-Za-z0-9._-]{1,55}-[0-9a-f]{8}$`)
	names := []string{DeviceName()}
	for _, hostname := range []string{"", "pools", "küche/+#", "a.example.org", strings.Repeat("x", 200)} {
		names = append(names, deviceName(layout{}.fs(), hostname))
	}
	for _, name := range names {
		if !valid.MatchString(name) {
			t.Errorf("invalid name %q", name)
		}
	}
}
