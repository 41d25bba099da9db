package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
)

// boardThreads is how many cores another device is taken to have.
const boardThreads = 4

type checkCommand struct {
	modelArgument
	Context      *int32 `placeholder:"N" help:"Tokens per sequence (default: the most that fits, up to 4096)."`
	DeviceMemory *size  `placeholder:"SIZE" help:"Answer for a device with this much RAM, not for this one."`
	Request      string `placeholder:"FILE" help:"A load request in JSON; - for standard input."`
}

type checkReport struct {
	Fits           bool       `json:"fits"`
	RequiredBytes  int64      `json:"required_bytes"`
	AvailableBytes int64      `json:"available_bytes"`
	Error          *job.Error `json:"error"`
	*job.Shape
	Need *job.Need `json:"need,omitempty"`
}

func (c *checkCommand) Run(a *app) error {
	if c.DeviceMemory != nil && onCommandLine(a.line, "memory-limit") {
		return usagef("--device-memory and --memory-limit cannot be used together")
	}
	var report checkReport
	err := c.check(a, &report)
	if report.Fits = err == nil; err != nil {
		report.Error = coded(err)
	}
	return cmp.Or(a.print(report, report.text()), err)
}

// check fills in as much of the report as it gets to know.
func (c *checkCommand) check(a *app, report *checkReport) error {
	device, err := c.device(a)
	if err != nil {
		return err
	}
	budget, err := device.Budget()
	if report.AvailableBytes = budget.Available; err != nil {
		return err
	}
	options, err := c.options()
	if err != nil {
		return err
	}
	admission, err := a.admit(device, c.Model, options)
	if admission.Need.Total() > 0 {
		report.Shape, report.Need = admission.Shape(), &admission.Need
		report.RequiredBytes, report.AvailableBytes = admission.Need.Total(), admission.Budget.Available
	}
	return err
}

func (c *checkCommand) device(a *app) (load.Device, error) {
	if c.DeviceMemory == nil {
		return a.device()
	}
	if !onCommandLine(a.line, "threads") {
		a.Threads = boardThreads
	}
	device, err := a.device()
	device.Limit, device.Contiguous, device.Memory = 0, nil, load.BoardMemory(int64(*c.DeviceMemory))
	return device, err
}

func (c *checkCommand) options() (o job.LoadOptions, err error) {
	if c.Request != "" {
		text, err := readText(c.Request, job.MaxBytes)
		if err != nil {
			return o, err
		}
		if o, err = job.ParseLoad(text); err != nil {
			return o, err
		}
	}
	o.Context = cmp.Or(c.Context, o.Context)
	return o, nil
}

func (r checkReport) text() string {
	if r.Need == nil {
		return ""
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%s weights, context %d, batch size %d, %s KV cache\n\n", r.Quantization, r.Context, r.MaxBatchSize, strings.Replace(r.KVCache, "none", "no", 1))
	for _, item := range append(load.Items(*r.Need), load.Item{Name: "required", Bytes: r.RequiredBytes}, load.Item{Name: "available", Bytes: r.AvailableBytes}) {
		fmt.Fprintf(&text, "%-10s %14s\n", item.Name, load.Size(item.Bytes))
	}
	if r.Fits {
		return text.String() + "\nIt fits.\n"
	}
	return text.String() + "\nIt does not fit.\n"
}
