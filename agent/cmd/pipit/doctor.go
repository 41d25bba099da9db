package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pipit/pipit/agent"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/hal"
)

// In bytes.
const (
	leastDisk   = 64 << 20  // the journal and the embedded broker
	ampleDisk   = 1 << 30   // a small model, and its download
	ampleMemory = 128 << 20 // the smallest useful model
)

// doctorCommand takes the settings that serve would.
type doctorCommand struct{ serveCommand }

// A finding is the outcome of one check.
type finding struct {
	Check   string `json:"check"`
	Status  string `json:"status"` // ok, warn or fail
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

func pass(check, format string, args ...any) finding {
	return finding{Check: check, Status: "ok", Message: fmt.Sprintf(format, args...)}
}

func (f finding) warn(fix string) finding { f.Status, f.Fix = "warn", fix; return f }
func (f finding) fail(fix string) finding { f.Status, f.Fix = "fail", fix; return f }

// An examination changes nothing on the device.
type examination struct {
	*app
	serve   *serveCommand
	agent   agent.Endpoint // of the one that runs on the data folder
	running bool
}

func (c *doctorCommand) Run(a *app) error {
	if _, err := a.dataFolder(); err != nil {
		return err
	}
	e := examination{app: a, serve: &c.serveCommand}
	e.agent, e.running = agent.Find(a.Data)
	heat, sensed := hal.FindSensors().Read()
	return a.printFindings(slices.Concat(
		[]finding{e.settings(), checkBuild(hal.CouldRun64()), e.presence()}, e.permissions(), e.ports(), e.broker(),
		[]finding{checkClock(time.Now(), buildTime(), clockSynchronized()), checkDisk(a.Data), e.memory(), checkHeat(heat, sensed)}))
}

func (a *app) printFindings(findings []finding) error {
	var text strings.Builder
	var failed []string
	for _, f := range findings {
		fmt.Fprintf(&text, "%-5s %-9s %s\n", f.Status, f.Check, f.Message)
		if f.Fix != "" {
			fmt.Fprintf(&text, "%15s fix: %s\n", "", f.Fix)
		}
		if f.Status == "fail" {
			failed = append(failed, f.Check)
		}
	}
	err := a.print(map[string]any{"ok": failed == nil, "checks": findings}, text.String())
	if failed != nil {
		return fmt.Errorf("failed checks: %s", strings.Join(slices.Compact(failed), ", "))
	}
	return err
}

// settings makes those of serve's checks that take no port.
func (e examination) settings() finding {
	c, config := e.serve, agent.Config{Log: slog.New(slog.DiscardHandler)}
	topics, naming := c.topics(mqtt.Topics{})
	_, wiring := c.sensors(e.sources.files, topics)
	_, login := c.credentials()
	_, _, web := c.httpSettings.check()
	if err := cmp.Or(naming, c.check(), login, web, wiring, c.updateSettings.apply(&config), c.healthSettings.apply(&config)); err != nil {
		return pass("settings", "%v", e.sources.locate(err)).fail("correct that setting; the agent does not start with it")
	}
	var paths []string
	for _, file := range e.sources.files {
		paths = append(paths, file.path)
	}
	return pass("settings", "valid; files read: %s", cmp.Or(strings.Join(paths, ", "), "none"))
}

func checkBuild(couldRun64 bool) finding {
	if couldRun64 {
		return pass("build", use64Bits).warn("install pipit_arm64.deb after `sudo dpkg --add-architecture arm64`, or use pipit-linux-arm64")
	}
	return pass("build", "%s", agent.Version())
}

func (e examination) presence() finding {
	switch {
	case e.running:
		return pass("agent", "%s runs on %s", e.agent.Device, e.Data)
	case e.ofService():
		return pass("agent", "the service does not run").warn("sudo systemctl restart pipit; `journalctl -u pipit` says why it stopped")
	case unix.Access(serviceConfig, unix.R_OK) == unix.EACCES:
		return pass("agent", "you are not in the service's group, so your commands use %s and not its models", e.Data).
			warn(`sudo usermod -aG pipit "$USER", then log in again`)
	}
	return pass("agent", "none runs on %s", e.Data)
}

// ofService tells whether the settings are the packaged service's.
func (e examination) ofService() bool {
	return slices.ContainsFunc(e.sources.files, func(f configFile) bool { return f.path == serviceConfig })
}

// buildTime returns that of the commit, or the year of the first version if Go did not stamp one.
func buildTime() time.Time {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if at, err := time.Parse(time.RFC3339, setting.Value); setting.Key == "vcs.time" && err == nil {
				return at
			}
		}
	}
	return time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)
}

func clockSynchronized() bool {
	state, err := unix.Adjtimex(&unix.Timex{}) // with no modes set, it only reads
	return err != nil || state != unix.TIME_ERROR
}

func checkClock(now, built time.Time, synchronized bool) finding {
	const fix = "sudo timedatectl set-ntp true, or set the date; jobs run regardless, but TLS certificates are refused"
	f := pass("clock", "%s", now.UTC().Format(time.RFC3339))
	switch {
	case now.Before(built.AddDate(0, 0, -1)):
		f.Message += " is before this program was written"
		return f.fail(fix)
	case !synchronized:
		f.Message += ", not synchronized"
		return f.warn("sudo timedatectl set-ntp true, if the device has a network")
	}
	return f
}

func checkDisk(data string) finding {
	disk, err := hal.ReadDisk(nearestExisting(data))
	if err != nil {
		return pass("disk", "%v", err).fail("name another folder with --data")
	}
	return judgeDisk(disk)
}

func judgeDisk(disk hal.Disk) finding {
	const fix = "remove models with `pipit model rm`, or put the data folder on a larger disk"
	f := pass("disk", "%s free of %s", bytesText(disk.Free), bytesText(disk.Total))
	switch {
	case disk.Free < leastDisk:
		return f.fail(fix)
	case disk.Free < ampleDisk:
		return f.warn(fix)
	}
	return f
}

func (e examination) memory() finding {
	const fix = "raise --memory-limit, or stop other programs; `pipit check MODEL` says what a model needs"
	device, err := e.device()
	if err != nil {
		return pass("memory", "%v", err).fail("remove the --kernel setting")
	}
	if e.running { // what its models hold is not lost to it
		device.Memory = func() (int64, error) { m, err := hal.ReadMemory(); return m.Total, err }
	}
	budget, err := device.Budget()
	if err != nil {
		return pass("memory", "%v", err).fail("mount /proc")
	}
	room := budget.Available - device.Need(load.Use{}).Total()
	f := pass("memory", "up to %s for models", bytesText(max(room, 0)))
	switch {
	case room <= 0:
		return f.fail(fix)
	case room < ampleMemory:
		return f.warn(fix)
	}
	return f
}

func checkHeat(heat hal.Heat, sensed bool) finding {
	if !sensed {
		return pass("heat", "%s", heatText(nil))
	}
	f := pass("heat", "%s", heatText(&heat))
	switch {
	case heat.UnderVoltage:
		f.Message += "; the supply voltage is too low"
		return f.warn("use a stronger supply or a shorter cable")
	case heat.Throttled:
		f.Message += "; the CPU is throttled"
		return f.warn("fit a heat sink or a fan")
	}
	return f
}
