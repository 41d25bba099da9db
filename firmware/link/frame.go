package link

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
)

const sealBytes = len("*0000")

// ErrCRC means that a line was changed on its way.
var ErrCRC = errors.New("the line's CRC is wrong; send it again, and check the wiring and the baud rate")

// Frame is the content of a line.
type Frame struct {
	Text   []byte
	Sealed bool // the line ends in * and four hexadecimal digits: the CRC of Text
}

// Size returns the length of the frame's line, with its end.
func (f Frame) Size() int {
	if f.Sealed {
		return len(f.Text) + sealBytes + 1
	}
	return len(f.Text) + 1
}

// line returns the frame without its end. Control characters become spaces, so that it stays one line.
func (f Frame) line() []byte {
	line := append(make([]byte, 0, f.Size()), f.Text...)
	for i, b := range line {
		line[i] = max(b, ' ')
	}
	if f.Sealed {
		line = fmt.Appendf(line, "*%04X", checksum(line))
	}
	return line
}

// checksum is CRC-16/CCITT-FALSE: the polynomial 0x1021, from 0xFFFF, a byte at a time.
func checksum(text []byte) uint16 {
	crc := uint16(0xFFFF)
	for _, b := range text {
		x := crc>>8 ^ uint16(b)
		x ^= x >> 4
		crc = crc<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return crc
}

// Unseal returns a line's frame, and ErrCRC with it if it has a CRC that is wrong.
func Unseal(line []byte) (Frame, error) {
	f, crc := splitSeal(line)
	return f, f.verify(crc)
}

func splitSeal(line []byte) (f Frame, crc uint16) {
	var digits [2]byte
	if at := len(line) - sealBytes; at >= 0 && line[at] == '*' {
		if _, err := hex.Decode(digits[:], line[at+1:]); err == nil {
			return Frame{line[:at], true}, binary.BigEndian.Uint16(digits[:])
		}
	}
	return Frame{Text: line}, 0
}

func (f Frame) verify(crc uint16) error {
	if f.Sealed && checksum(f.Text) != crc {
		return ErrCRC
	}
	return nil
}

// FindJob is Unseal for a line that should be an object in braces. It drops what a boot
// or a reset left before the object. A line that is only noise gives no Text.
func FindJob(line []byte) (Frame, error) {
	f, crc := splitSeal(bytes.TrimRight(line, " \t"))
	start := lastObject(f.Text)
	switch whole := bytes.TrimLeft(f.Text, " \t"); {
	case start >= 0 && !continues(f.Text[:start]) && (f.Sealed || bytes.IndexByte(f.Text[start:], '"') > 0):
		f.Text = f.Text[start:]
	case bytes.HasPrefix(whole, []byte("{")):
		f.Text = whole // malformed, which its sender should hear
	default:
		return Frame{}, nil
	}
	return f, f.verify(crc)
}

// continues tells whether an object after this text is a value inside another, whose end is missing.
func continues(before []byte) bool {
	before = bytes.TrimRight(before, " \t")
	return bytes.IndexByte(before, '{') >= 0 && bytes.ContainsAny(before[len(before)-1:], ":,[")
}

// lastObject returns the index of the brace that pairs with the one that ends text, or -1.
func lastObject(text []byte) int {
	if !bytes.HasSuffix(text, []byte("}")) {
		return -1
	}
	for at, depth, quoted := len(text)-1, 0, false; at >= 0; at-- {
		switch c := text[at]; {
		case c == '"' && (at-len(bytes.TrimRight(text[:at], `\`)))%2 == 0:
			quoted = !quoted
		case c == '}' && !quoted:
			depth++
		case c == '{' && !quoted:
			if depth--; depth == 0 {
				return at
			}
		}
	}
	return -1
}
