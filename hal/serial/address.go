// Package serial opens serial ports and keeps them open, with reads that Close
// interrupts and writes that have a deadline.
package serial

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// The range of baud rates.
const (
	MinBaud = 300
	MaxBaud = 12_000_000
)

// Address is a port and its speed. The frame is always 8N1, without flow control.
type Address struct {
	Path string
	Baud int // 0 if not stated
}

// ParseAddress reads PATH or PATH@BAUD.
func ParseAddress(text string) (Address, error) {
	path, rate, stated := strings.Cut(text, "@")
	baud, _ := strconv.Atoi(rate) // a failure gives a rate out of range
	if path == "" || stated && (baud < MinBaud || baud > MaxBaud) {
		return Address{}, fmt.Errorf("%.200q is not a port; write /dev/ttyACM0, or /dev/ttyACM0@9600 with a baud rate from %d to %d", text, MinBaud, MaxBaud)
	}
	path, err := filepath.Abs(path)
	return Address{path, baud}, err
}

// Duration returns how long so many bytes take on the wire.
func (a Address) Duration(bytes int) time.Duration {
	const bitsPerByte = 10 // with its start and stop bits
	return time.Duration(bytes) * bitsPerByte * time.Second / time.Duration(a.Baud)
}
