package main

import (
	"fmt"
	"os"

	"github.com/pipit/pipit/agent/update"
	"github.com/pipit/pipit/firmware/ota"
)

// showDevice returns a function that prints a device's line when it changes.
func showDevice() func(update.Device) {
	last := map[string]string{}
	return func(d update.Device) {
		if line := describeDevice(d); line != last[d.Name] {
			last[d.Name] = line
			fmt.Fprintf(os.Stderr, "%s: %s\n", d.Name, line)
		}
	}
}

func describeDevice(d update.Device) string {
	const step = 5 // percent
	s, text := d.Status, string(d.Status.Phase)
	switch {
	case d.Outcome == update.Held:
		text = fmt.Sprintf("held at version %d by the entry of its %s", s.Version, s.Via)
	case d.Outcome == update.Pending || s.Phase == "":
		text = string(d.Outcome)
	case s.Phase.Serves() && s.Total > 0:
		text = fmt.Sprintf("%s, fetched %s of %s", servingText[s.Phase], bytesText(s.Fetched), bytesText(s.Total))
	case s.Phase.Serves():
		text = servingText[s.Phase]
	case s.Total > 0 && d.Outcome == update.Updating && s.Phase != ota.Trial:
		text += fmt.Sprintf(" %d%% of %s", s.Done*100/s.Total/step*step, bytesText(s.Total))
	}
	if s.Reason != "" && d.Outcome != update.Pending {
		text += ": " + s.Reason
	}
	if !d.Online {
		text += " (offline)"
	}
	return text
}

var servingText = map[ota.Phase]string{ota.Probation: "active, on probation", ota.Active: "active"}

func printRollout(a *app, r update.Rollout, devices []update.Device, failure error) error {
	rows := [][]any{{"DEVICE", "OUTCOME", r.Name + fmt.Sprint("@", r.Entry.Version)}}
	for _, d := range devices {
		rows = append(rows, []any{d.Name, d.Outcome, describeDevice(d)})
	}
	value := map[string]any{"name": r.Name, "version": r.Entry.Version, "devices": devices}
	if failure != nil {
		value["error"] = coded(failure)
	}
	return a.print(value, table(rows...))
}
