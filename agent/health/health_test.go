package health

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pipit/pipit/hal"
)

// A board has four cores, and throttles at 80 °C.
type board struct {
	*Governor
	celsius        func() float64
	spared         int
	reads, reports atomic.Int32
	log            bytes.Buffer
}

func (*board) Threads() int  { return 4 }
func (b *board) Spare(n int) { b.spared = n }

func newBoard(limit float64) *board {
	b := &board{}
	b.Governor = NewGovernor(Options{
		Limit: limit, Workers: b, Changed: func() { b.reports.Add(1) }, Log: slog.New(slog.NewTextHandler(&b.log, nil)),
		Read: func() (hal.Heat, bool) {
			b.reads.Add(1)
			c := b.celsius()
			return hal.Heat{Celsius: c, Limit: 80, Throttled: c >= 80}, c != 0
		},
	})
	return b
}

// threadsAt returns the threads in use after each reading; one of 0 fails.
func (b *board) threadsAt(busy bool, readings ...float64) (threads []int) {
	for _, c := range readings {
		b.celsius = func() float64 { return c }
		b.step(busy)
		threads = append(threads, 4-b.spared)
	}
	return threads
}

func TestEasesOffAndRecoversWithHysteresis(t *testing.T) {
	b := newBoard(0)
	got := b.threadsAt(true, 75, 76, 75, 72, 77, 81, 82, 72, 71, 73, 64, 78, 0)
	if want := []int{4, 3, 3, 3, 2, 1, 1, 1, 2, 2, 4, 3, 4}; !slices.Equal(got, want) {
		t.Errorf("threads %v, want %v", got, want)
	}
	for text, want := range map[string]int{"easing off": 2, "cooled down": 1, "is throttling": 1, "no longer be read": 1} {
		if got := strings.Count(b.log.String(), text); got != want {
			t.Errorf("%q is logged %d times, want %d:\n%s", text, got, want, &b.log)
		}
	}
	if got := newBoard(0).threadsAt(false, 79); got[0] != 4 {
		t.Error("an idle agent eased off")
	}
	b = newBoard(60)
	if b.threadsAt(true, 57); *b.Reported() != (Status{hal.Heat{Celsius: 57, Limit: 60}, true, 3}) {
		t.Errorf("with a limit of 60 °C: %+v", b.Reported())
	}
}

// On four threads this board would settle at 95 °C.
func TestAFanlessBoardStaysBelowItsThrottlePoint(t *testing.T) {
	b, celsius, peak, work := newBoard(0), 45.0, 0.0, 0
	const steps = 1000
	for range steps {
		threads := b.threadsAt(true, celsius)[0]
		celsius += (45 + 12.5*float64(threads) - celsius) * 0.08
		peak, work = max(peak, celsius), work+threads
	}
	if peak >= 80 || work < 2*steps {
		t.Errorf("it peaked at %.1f °C, on %.2f threads", peak, float64(work)/steps)
	}
}

func TestAnIdleDeviceIsSeldomReadAndStaysQuiet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, stirred := newBoard(0), make(chan struct{})
		b.celsius = func() float64 { return 50 + float64(b.reads.Load()%3) }
		var busy atomic.Bool
		go b.Run(t.Context(), busy.Load, stirred)
		time.Sleep(time.Hour - 10*time.Second)
		if b.reads.Load() != 60 || b.reports.Load() != 1 {
			t.Errorf("an idle hour had %d readings and %d reports", b.reads.Load(), b.reports.Load())
		}
		busy.Store(true)
		for range 100 { // many short jobs do not make readings more frequent
			stirred <- struct{}{}
			time.Sleep(100 * time.Millisecond)
		}
		if got := b.reads.Load() - 60; got != 4 {
			t.Errorf("ten busy seconds had %d readings", got)
		}
	})
}

func TestTheWatchdogIsFedOnlyWhileAlive(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	socket, err := net.ListenPacket("unixgram", path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = socket.Close() }()
	t.Setenv("NOTIFY_SOCKET", path)
	t.Setenv("WATCHDOG_USEC", "4000")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	turns := 0
	Watchdog(ctx, func() error {
		if turns++; turns == 2 {
			return nil
		}
		if turns > 4 {
			stop()
		}
		return errors.New("stuck")
	}, slog.New(slog.DiscardHandler))
	Stopping(time.Minute)
	for _, want := range []string{"WATCHDOG=1", "EXTEND_TIMEOUT_USEC=85000000"} {
		message := make([]byte, 200)
		if n, _, err := socket.ReadFrom(message); err != nil || !bytes.HasSuffix(message[:n], []byte(want)) {
			t.Errorf("got %q, %v, want %s", message[:n], err, want)
		}
	}
}
