package serial

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	bugst "go.bug.st/serial"
	"golang.org/x/sys/unix"
)

const drainPoll = time.Millisecond

// Conn is an open port. One goroutine may read while another sends.
//
// The library only sets the port up. Its Write has no timeout and outlasts Close,
// and its Read panics on a high descriptor, so data goes through Go's poller.
type Conn struct {
	Address
	file *os.File
}

// Open locks a port and makes it raw. What it received before is discarded.
func Open(a Address) (*Conn, error) {
	file, err := os.OpenFile(a.Path, os.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, explain(a.Path, err)
	}
	c := &Conn{a, file}
	if err := c.prepare(); err != nil {
		_ = file.Close()
		return nil, explain(a.Path, err)
	}
	return c, nil
}

// prepare closes the library's descriptor while the Conn's is open, so DTR rises
// only once, and a board resets only once.
func (c *Conn) prepare() error {
	if err := c.control(func(fd int) error { return unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) }); err != nil {
		return err
	}
	if err := c.flush(unix.TCIOFLUSH); err != nil {
		return err
	}
	port, err := bugst.Open(c.Path, &bugst.Mode{BaudRate: c.Baud})
	if err != nil {
		return fmt.Errorf("set %d baud: %w", c.Baud, err)
	}
	return port.Close()
}

func explain(path string, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s does not exist; plug the board in, or look for its name in /dev/serial/by-id", path)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("this user may not open %s; add it to the port's group, usually dialout", path)
	case errors.Is(err, unix.EBUSY), errors.Is(err, unix.EWOULDBLOCK):
		return fmt.Errorf("%s is in use; close the program that has it, and give pipit only one name for it", path)
	case errors.Is(err, unix.ENOTTY), errors.Is(err, unix.EISDIR):
		return fmt.Errorf("%s is not a serial port", path)
	}
	return fmt.Errorf("open %s: %w", path, err)
}

// Read waits for data. It fails once the port is unplugged or closed.
func (c *Conn) Read(p []byte) (int, error) { return c.file.Read(p) }

// Send returns once the driver has passed on all of p. If ctx ends first, it takes back
// what the driver still holds, which would go out whenever the port recovered.
// sent counts the bytes that have left.
func (c *Conn) Send(ctx context.Context, p []byte) (sent int, err error) {
	if sent, err = c.write(ctx, p); err == nil {
		err = c.drain(ctx)
	}
	if err != nil {
		held, _ := c.held() // an unplugged port holds nothing
		_ = c.flush(unix.TCOFLUSH)
		sent = max(sent-held, 0)
	}
	return sent, err
}

func (c *Conn) write(ctx context.Context, p []byte) (int, error) {
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	deadline, _ := ctx.Deadline()
	if err := c.file.SetWriteDeadline(deadline); err != nil {
		return 0, err
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() { _ = c.file.SetWriteDeadline(time.Now()); close(interrupted) })
	n, err := c.file.Write(p)
	if !stop() {
		<-interrupted // or it could cut the next write short
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		<-ctx.Done()
		err = context.Cause(ctx)
	}
	return n, err
}

// drain polls, since tcdrain cannot be interrupted.
func (c *Conn) drain(ctx context.Context) error {
	for began := time.Now(); ; {
		if held, err := c.held(); err != nil || held == 0 {
			return err
		}
		select {
		case <-time.After(max(drainPoll, time.Since(began)/8)):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (c *Conn) held() (bytes int, err error) {
	err = c.control(func(fd int) error {
		n, err := unix.IoctlGetUint32(fd, unix.TIOCOUTQ)
		bytes = int(n)
		return err
	})
	return bytes, err
}

// Close drops unsent output, for which the kernel would wait 30 s.
func (c *Conn) Close() error {
	if held, _ := c.held(); held > 0 {
		_ = c.flush(unix.TCOFLUSH)
	}
	return c.file.Close()
}

func (c *Conn) flush(queues int) error {
	return c.control(func(fd int) error { return unix.IoctlSetInt(fd, unix.TCFLSH, queues) })
}

// control avoids File.Fd, which would turn deadlines off.
func (c *Conn) control(call func(fd int) error) error {
	raw, err := c.file.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = call(int(fd)) }); closed != nil {
		return closed
	}
	return err
}
