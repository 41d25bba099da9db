package main

import (
	"fmt"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/pipit/pipit/store"
)

// A bar shows a step's progress on a terminal. A log or a pipe gets one line, at the start.
type bar struct{ *progressbar.ProgressBar }

func progress(label string, total int64) store.Bar { return newBar(label, total, true) }

func newBar(label string, total int64, bytes bool) bar {
	if term.IsTerminal(int(os.Stderr.Fd())) {
		return bar{progressbar.NewOptions64(total,
			progressbar.OptionSetDescription(label), progressbar.OptionSetWriter(os.Stderr),
			progressbar.OptionShowBytes(bytes), progressbar.OptionShowCount(), progressbar.OptionSetWidth(20),
			progressbar.OptionThrottle(200*time.Millisecond),
			progressbar.OptionOnCompletion(func() { fmt.Fprintln(os.Stderr) }))}
	}
	amount := fmt.Sprint(total)
	if bytes {
		amount = bytesText(total)
	}
	fmt.Fprintf(os.Stderr, "%s: %s\n", label, amount)
	return bar{progressbar.DefaultSilent(total)}
}

// Close leaves the bar of a failed step where it got to. The library's would fill it.
func (b bar) Close() error {
	if b.IsFinished() {
		return nil
	}
	return b.Exit()
}
