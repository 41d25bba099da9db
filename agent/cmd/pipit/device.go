package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/pipit/pipit/agent"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/hal"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/kernel/selftest"
)

type infoCommand struct {
	Device string `setting:"" hidden:""`
}

type info struct {
	Version string     `json:"version"`
	Device  string     `json:"device"`
	Board   string     `json:"board"`
	Heat    *hal.Heat  `json:"heat,omitempty"`
	Data    string     `json:"data"`
	CPU     hal.CPU    `json:"cpu"`
	Memory  hal.Memory `json:"memory"`
	Kernel  string     `json:"kernel"`
	Kernels []string   `json:"kernels"`
	Threads int        `json:"threads"`
}

func (c *infoCommand) Run(a *app) error {
	device, err := a.device()
	if err != nil {
		return err
	}
	topics, err := naming{Device: c.Device}.topics(mqtt.Topics{})
	if err != nil {
		return err
	}
	i := info{
		Version: agent.Version(), Device: topics.Device, Board: hal.Board(), CPU: hal.DetectCPU(),
		Kernel: device.Tier.Name(), Threads: device.Pool.Threads(),
	}
	for _, tier := range kernel.Tiers() {
		i.Kernels = append(i.Kernels, tier.Name())
	}
	if heat, ok := hal.FindSensors().Read(); ok {
		i.Heat = &heat
	}
	i.Data, _ = a.dataFolder() // empty for a user without a home
	if i.Memory, err = hal.ReadMemory(); err != nil {
		return err
	}
	return a.print(i, i.text())
}

func (i info) text() string {
	return table([]any{"version", i.Version}, []any{"device", i.Device}, []any{"data", i.Data},
		[]any{"board", cmp.Or(i.Board, "unknown")}, []any{"heat", heatText(i.Heat)},
		[]any{"cpu", fmt.Sprintf("%s (%s), %d usable cores", i.CPU.Name, i.CPU.Arch, i.CPU.Cores)},
		[]any{"features", strings.Join(i.CPU.Features, " ")},
		[]any{"memory", bytesText(i.Memory.Available) + " available of " + bytesText(i.Memory.Total)},
		[]any{"kernel", i.Kernel + " (this CPU runs " + strings.Join(i.Kernels, ", ") + ")"}, []any{"threads", i.Threads})
}

func heatText(h *hal.Heat) string {
	switch {
	case h == nil:
		return "no sensor"
	case h.Limit == 0:
		return fmt.Sprintf("%.1f °C", h.Celsius)
	}
	return fmt.Sprintf("%.1f °C, throttles at %g °C", h.Celsius, h.Limit)
}

type selftestCommand struct{}

type tierReport struct {
	Kernel   string   `json:"kernel"`
	Checks   int      `json:"checks"`
	Failures []string `json:"failures"`
}

func (*selftestCommand) Run(a *app) error {
	chosen, err := kernel.Select(a.Kernel)
	if err != nil {
		return err
	}
	tiers := kernel.Tiers()
	if a.Kernel != "" {
		tiers = []*kernel.Tier{chosen}
	}
	var reports []tierReport
	text, failures := "", 0
	for _, tier := range tiers {
		r := checkTier(tier)
		reports, text, failures = append(reports, r), text+r.text(), failures+len(r.Failures)
	}
	err = a.print(map[string]any{"ok": failures == 0, "kernel": chosen.Name(), "tiers": reports}, text)
	if failures > 0 {
		return fmt.Errorf("%d checks failed; choose a tier that passes with --kernel", failures)
	}
	return err
}

func checkTier(tier *kernel.Tier) tierReport {
	checks := selftest.Run(tier)
	r := tierReport{Kernel: tier.Name(), Checks: len(checks), Failures: []string{}}
	for _, check := range checks {
		if check.Err != nil {
			r.Failures = append(r.Failures, fmt.Sprintf("%s: %v", check.Name, check.Err))
		}
	}
	return r
}

func (r tierReport) text() string {
	head := fmt.Sprintf("%s: %d of %d checks passed", r.Kernel, r.Checks-len(r.Failures), r.Checks)
	return strings.Join(append([]string{head}, r.Failures...), "\n  ") + "\n"
}
