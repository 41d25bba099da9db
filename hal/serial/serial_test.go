package serial

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pipit/pipit/hal/serial/serialtest"
)

func opened(t *testing.T, baud int) (*serialtest.Board, *Conn) {
	b := serialtest.New(t)
	c, err := Open(Address{b.Path, baud})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return b, c
}

func soon(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestAddresses(t *testing.T) {
	for text, want := range map[string]Address{
		"/dev/a": {"/dev/a", 0}, "/dev//a@9600": {"/dev/a", 9600}, "": {}, "@9600": {}, "/dev/a@": {}, "/dev/a@fast": {}, "/dev/a@99999999999999999999": {},
	} {
		if got, err := ParseAddress(text); got != want || (err != nil) != (want == Address{}) {
			t.Errorf("%q: %v, %v", text, got, err)
		}
	}
}

func TestEveryBytePassesAtAnyRate(t *testing.T) {
	for _, baud := range []int{9600, 74880} {
		b, c := opened(t, baud)
		const text = "\x00\x03\x11\x13\r\x7f\xff"
		b.Send(text)
		got := make([]byte, len(text))
		_, err := io.ReadFull(c, got)
		_, sendErr := c.Send(t.Context(), append(got, '\n'))
		if line := b.Line(); line != text || err != nil || sendErr != nil || int(b.Mode().Ospeed) != baud {
			t.Errorf("%q at %d baud: %v, %v", line, b.Mode().Ospeed, err, sendErr)
		}
	}
}

func TestOpenNamesTheCause(t *testing.T) {
	b, _ := opened(t, 9600)
	plain := t.TempDir() + "/file"
	_ = os.WriteFile(plain, nil, 0o600)
	for path, want := range map[string]string{b.Path: "in use", b.Path + "x": "does not exist", plain: "not a serial port"} {
		if _, err := Open(Address{path, 9600}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestAStuckSendGivesUpAndNeverArrives(t *testing.T) {
	b, c := opened(t, 9600)
	release := b.Stick()
	if sent, err := c.Send(soon(t), []byte("late\n")); sent != 0 || !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(sent, err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(10*time.Millisecond, cancel)
	if _, err := c.Send(ctx, []byte("cancelled\n")); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	release()
	if _, err := c.Send(t.Context(), []byte("next\n")); err != nil || b.Line() != "next" {
		t.Fatal("the next line is not the first to arrive:", err)
	}
}

// A pseudo-terminal has no output queue. A socket reports its unread bytes as a UART's driver does.
func TestOutputThatTheDriverHoldsIsNotSent(t *testing.T) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	c, far := &Conn{file: os.NewFile(uintptr(fds[0]), "")}, os.NewFile(uintptr(fds[1]), "")
	defer func() { _, _ = c.Close(), far.Close() }()
	if sent, err := c.Send(soon(t), []byte("held")); sent != 0 || !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(sent, err)
	}
	go func() { _, _ = io.Copy(io.Discard, far) }()
	if sent, err := c.Send(t.Context(), []byte("read")); sent != 4 || err != nil {
		t.Fatal(sent, err)
	}
}

func TestKeepWaitsForThePortAndReopensIt(t *testing.T) {
	b, events := serialtest.Absent(t), make(chan string, 16)
	ctx, stop := context.WithCancel(t.Context())
	go func() {
		defer close(events)
		Keep(ctx, Address{b.Path, 9600}, func(c *Conn) error {
			events <- "open"
			for {
				if _, err := c.Read(make([]byte, 8)); err != nil {
					return err
				}
			}
		}, func(err error) { events <- err.Error() })
	}()
	for _, step := range []struct {
		do   func()
		want string
	}{{func() {}, "does not exist"}, {func() { b.Plug() }, "open"}, {b.Unplug, "lost"}, {func() {}, "does not exist"}, {func() { b.Plug() }, "open"}} {
		step.do()
		if got := <-events; !strings.Contains(got, step.want) {
			t.Fatalf("%q, want %q", got, step.want)
		}
	}
	stop()
	if got, more := <-events; more {
		t.Fatal(got)
	}
}
