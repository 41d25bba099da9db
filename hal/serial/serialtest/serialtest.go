// Package serialtest plays a board at the far end of a pseudo-terminal.
package serialtest

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const patience = 60 * time.Second

// Board is a device that can be plugged in at Path. It is unplugged when the test ends.
type Board struct {
	Path string
	Wire *os.File // the board's end

	t    testing.TB
	port *os.File // held open, or Wire would fail while nobody has the port
	in   *bufio.Reader
}

// Absent returns a board that is not plugged in yet.
func Absent(t testing.TB) *Board {
	b := &Board{t: t, Path: filepath.Join(t.TempDir(), "tty")}
	t.Cleanup(b.Unplug)
	return b
}

// New returns a board that is plugged in.
func New(t testing.TB) *Board { return Absent(t).Plug() }

func (b *Board) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

// Plug makes a new terminal appear at Path.
func (b *Board) Plug() *Board {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	b.must(err)
	b.must(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	b.must(err)
	b.port, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	b.must(err)
	b.must(os.Symlink(b.port.Name(), b.Path))
	b.Wire = os.NewFile(uintptr(fd), "board")
	b.in = bufio.NewReader(b.Wire)
	return b
}

// Unplug hangs up and removes Path.
func (b *Board) Unplug() { _, _, _ = os.Remove(b.Path), b.Wire.Close(), b.port.Close() }

// Mode returns the port's settings.
func (b *Board) Mode() *unix.Termios {
	mode, err := unix.IoctlGetTermios(int(b.port.Fd()), unix.TCGETS2)
	b.must(err)
	return mode
}

// Opened waits until the port has been made raw, and ends any line that was under way.
func (b *Board) Opened() *Board {
	b.t.Helper()
	for deadline := time.Now().Add(patience); b.Mode().Lflag&unix.ICANON != 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatal("the port was not opened")
		}
	}
	b.Send("\n")
	return b
}

// Stick makes the port take no output, until the function that it returns is called.
func (b *Board) Stick() (release func()) {
	flow := func(action int) { b.must(unix.IoctlSetInt(int(b.port.Fd()), unix.TCXONC, action)) }
	flow(unix.TCOOFF)
	return func() { flow(unix.TCOON) }
}

// Send writes text as it is.
func (b *Board) Send(text string) {
	b.t.Helper()
	_, err := b.Wire.WriteString(text)
	b.must(err)
}

// Line waits for a line, and returns it without its end.
func (b *Board) Line() string {
	b.t.Helper()
	b.must(b.Wire.SetReadDeadline(time.Now().Add(patience)))
	line, err := b.in.ReadString('\n')
	b.must(err)
	return strings.TrimSuffix(line, "\n")
}

// Ask sends a line and returns the next that comes.
func (b *Board) Ask(line string) string {
	b.t.Helper()
	b.Send(line + "\n")
	return b.Line()
}
