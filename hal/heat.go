package hal

import (
	"io/fs"
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Temperatures in this file are in °C.
const (
	piThrottle    = 80 // its firmware lowers the clock from here, unknown to the kernel's trip points
	belowCritical = 10 // where throttling is taken to start, if only the shutdown point is known
	coldest       = -60
	hottest       = 150 // outside these two, a figure is a driver's placeholder
)

// Heat is one reading of the processor's sensors.
type Heat struct {
	Celsius      float64 `json:"temperature_c"`
	Limit        float64 `json:"throttle_c,omitempty"` // where the system lowers the clock; 0 if unknown
	Throttled    bool    `json:"throttled"`
	UnderVoltage bool    `json:"under_voltage"` // only a Pi tells
}

// Sensors are the kernel files that tell of the processor's heat.
type Sensors struct {
	root   fs.FS
	probes []probe
	brakes []string // each is above 0 while the kernel slows the CPU
	alarms []string // each is above 0 while the supply is too weak
}

type probe struct {
	file  string
	limit float64
}

// FindSensors looks for this machine's sensors. A virtual machine has none.
func FindSensors() Sensors { return findSensors(host) }

func findSensors(root fs.FS) Sensors {
	s := Sensors{root: root}
	// By name, since a Jetson's power chip reads a constant 100 °C, and a PC has zones for its radio.
	for _, zone := range named(root, "sys/class/thermal/thermal_zone*/type", `(?i)cpu|soc|core|cluster|x86_pkg`) {
		s.addZone(zone)
	}
	for _, chip := range named(root, "sys/class/hwmon/*/name", `^(coretemp|k10temp|zenpower)$`) {
		limit, _ := celsius(root, chip+"/temp1_crit")
		s.probes = append(s.probes, probe{chip + "/temp1_input", limit})
	}
	if len(s.probes) == 0 {
		for _, zone := range named(root, "sys/class/thermal/thermal_zone*/type", `^acpitz$`) {
			s.addZone(zone)
		}
	}
	// The Pi's get_throttled file says more, but reading it puts a stack trace in the kernel's log.
	for _, chip := range named(root, "sys/class/hwmon/*/name", `^rpi_volt$`) {
		s.alarms = append(s.alarms, chip+"/in0_lcrit_alarm")
	}
	return s
}

// addZone takes the lowest trip point that slows the CPU as the zone's limit. Being
// "passive" is not enough: on a Jetson Orin, one at 70 °C only warns of a hot case.
func (s *Sensors) addZone(zone string) {
	var limits []float64
	for _, brake := range named(s.root, zone+"/cdev*/type", `cpufreq|^cpu-balanced$|^Processor$`) {
		s.brakes = append(s.brakes, brake+"/cur_state")
		limits = s.appendTrip(limits, zone+"/trip_point_"+readText(s.root, brake+"_trip_point")+"_temp", 0)
	}
	if strings.HasPrefix(readBoard(s.root), "Raspberry Pi") {
		limits = append(limits, piThrottle)
	}
	if len(limits) == 0 {
		for _, file := range matching(s.root, zone+"/trip_point_*_type", `^critical$`) {
			limits = s.appendTrip(limits, strings.TrimSuffix(file, "type")+"temp", belowCritical)
		}
	}
	p := probe{file: zone + "/temp"}
	if len(limits) > 0 {
		p.limit = slices.Min(limits)
	}
	s.probes = append(s.probes, p)
}

func (s *Sensors) appendTrip(limits []float64, file string, less float64) []float64 {
	if trip, _ := celsius(s.root, file); trip > less { // an unused trip point reads 0 or below
		return append(limits, trip-less)
	}
	return limits
}

// Present tells whether there is anything to read.
func (s Sensors) Present() bool { return len(s.probes) > 0 }

// Read returns the sensor that is nearest to its limit, or else the hottest. ok is
// false if none answers; a Jetson's fail while their part of the chip is powered down.
func (s Sensors) Read() (h Heat, ok bool) {
	for _, p := range s.probes {
		degrees, valid := celsius(s.root, p.file)
		if next := (Heat{Celsius: degrees, Limit: p.limit}); valid && (!ok || next.headroom() < h.headroom()) {
			h, ok = next, true
		}
	}
	h.UnderVoltage = s.raised(s.alarms)
	h.Throttled = h.headroom() <= 0 || h.UnderVoltage || s.raised(s.brakes)
	return h, ok
}

func (h Heat) headroom() float64 {
	if h.Limit == 0 {
		return 3*hottest - h.Celsius // more than any sensor with a limit has
	}
	return h.Limit - h.Celsius
}

func (s Sensors) raised(files []string) bool {
	return slices.ContainsFunc(files, func(file string) bool {
		level, _ := strconv.Atoi(readText(s.root, file))
		return level > 0
	})
}

// celsius reads a file of thousandths of a degree, to a tenth.
func celsius(root fs.FS, file string) (degrees float64, ok bool) {
	milli, err := strconv.Atoi(readText(root, file))
	if degrees = math.Round(float64(milli)/100) / 10; err != nil || degrees < coldest || degrees > hottest {
		return 0, false
	}
	return degrees, true
}

// named returns the folders of the matching files.
func named(root fs.FS, glob, pattern string) []string {
	files := matching(root, glob, pattern)
	for i, file := range files {
		files[i] = path.Dir(file)
	}
	return files
}

// matching returns the files of a glob whose text has a pattern.
func matching(root fs.FS, glob, pattern string) []string {
	files, _ := fs.Glob(root, glob) // the globs are well formed
	wanted := regexp.MustCompile(pattern)
	return slices.DeleteFunc(files, func(file string) bool { return !wanted.MatchString(readText(root, file)) })
}
