package checkpoint

import (
	"encoding/binary"
	"fmt"
	"io"
	"iter"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"sync"
)

// pieceBytes is how much of the output one goroutine prepares at a time. It is a multiple of the alignment.
const pieceBytes = 512 << 10

// GGUFSize returns the number of bytes that WriteGGUF writes.
func (c *Checkpoint) GGUFSize() int64 {
	header, _ := c.header() // WriteGGUF reports metadata that cannot be written
	size := int64(len(header))
	for _, t := range c.Tensors {
		size += alignUp(t.Size(), defaultAlignment)
	}
	return size
}

// WriteGGUF writes the checkpoint as one GGUF v3 file; equal checkpoints give equal bytes. It reads and
// quantizes on every core, holding about 1 MiB for each.
func (c *Checkpoint) WriteGGUF(w io.Writer) error {
	header, err := c.header()
	if err != nil {
		return err
	}
	if _, err := w.Write(header); err != nil {
		return err
	}
	return c.writeData(w)
}

func (c *Checkpoint) header() ([]byte, error) {
	le := binary.LittleEndian
	b := le.AppendUint32([]byte(magic), 3)
	b = le.AppendUint64(le.AppendUint64(b, uint64(len(c.Tensors))), uint64(len(c.Meta)))
	for _, key := range slices.Sorted(maps.Keys(c.Meta)) {
		var err error
		if b, err = appendValue(appendText(b, key), c.Meta[key]); err != nil {
			return nil, fmt.Errorf("metadata %q: %w", key, err)
		}
	}
	var offset int64
	for _, t := range c.Tensors {
		b = le.AppendUint32(appendText(b, t.Name), uint32(len(t.Shape)))
		for _, n := range t.Shape {
			b = le.AppendUint64(b, uint64(n))
		}
		b = le.AppendUint64(le.AppendUint32(b, uint32(t.Format)), uint64(offset))
		offset += alignUp(t.Size(), defaultAlignment)
	}
	return pad(b), nil
}

func pad(b []byte) []byte {
	return append(b, make([]byte, -len(b)&(defaultAlignment-1))...)
}

func appendText(b []byte, text string) []byte {
	return append(binary.LittleEndian.AppendUint64(b, uint64(len(text))), text...)
}

func appendValue(b []byte, value any) ([]byte, error) {
	b, err := appendType(b, value)
	if err != nil {
		return nil, err
	}
	switch v := value.(type) {
	case string:
		return appendText(b, v), nil
	case []string:
		for _, text := range v {
			b = appendText(b, text)
		}
		return b, nil
	}
	return binary.Append(b, binary.LittleEndian, value)
}

// appendType adds a value's type and, for an array, its length.
func appendType(b []byte, value any) ([]byte, error) {
	le, t := binary.LittleEndian, reflect.TypeOf(value)
	if t != nil && slices.Contains(valueTypes, t) {
		return le.AppendUint32(b, uint32(slices.Index(valueTypes, t))), nil
	}
	if t != nil && t.Kind() == reflect.Slice && slices.Contains(valueTypes, t.Elem()) {
		b = le.AppendUint32(le.AppendUint32(b, typeArray), uint32(slices.Index(valueTypes, t.Elem())))
		return le.AppendUint64(b, uint64(reflect.ValueOf(value).Len())), nil
	}
	return nil, fmt.Errorf("GGUF has no type for %T", value)
}

// piece is a buffer that is filled in the background and then written.
type piece struct {
	filling sync.WaitGroup
	data    []byte
	err     error
}

// writeData cycles through a ring of pieces, so that they fill in parallel and are written in order.
func (c *Checkpoint) writeData(w io.Writer) (err error) {
	ring := make([]piece, 2*runtime.GOMAXPROCS(0))
	next := 0
	for t, offset := range c.pieces() {
		if err = ring[next].flush(w); err != nil {
			break
		}
		ring[next].fill(t, offset)
		next = (next + 1) % len(ring)
	}
	for i := range ring {
		p := &ring[(next+i)%len(ring)]
		p.filling.Wait() // also after an error: no read may outlive the call
		if err == nil {
			err = p.flush(w)
		}
	}
	return err
}

// pieces yields the tensor and offset at which each piece starts.
func (c *Checkpoint) pieces() iter.Seq2[*Tensor, int64] {
	return func(yield func(*Tensor, int64) bool) {
		for _, t := range c.Tensors {
			for offset := int64(0); offset < t.Size(); offset += pieceBytes {
				if !yield(t, offset) {
					return
				}
			}
		}
	}
}

func (p *piece) fill(t *Tensor, offset int64) {
	p.filling.Go(func() {
		n := int(min(t.Size()-offset, pieceBytes))
		p.data = pad(slices.Grow(p.data, n)[:n])
		_, p.err = t.ReadAt(p.data[:n], offset)
	})
}

func (p *piece) flush(w io.Writer) error {
	p.filling.Wait()
	if p.err != nil || len(p.data) == 0 {
		return p.err
	}
	_, err := w.Write(p.data)
	p.data = p.data[:0]
	return err
}
