package checkpoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unsafe"
)

// Limits on a header. Each is several times what published models need.
const (
	maxHeaderBytes = 64 << 20
	maxStringBytes = 16 << 20
	maxArrayLength = 1 << 20
	maxNameBytes   = 1 << 10
	maxEntries     = 1 << 16 // of metadata, and of tensors
)

// windowBytes is how much of a header is read at a time. Its length is only known at its end.
const windowBytes = 128 << 10

const (
	typeString = 8
	typeArray  = 9
)

// valueTypes gives the Go type of each GGUF value type.
var valueTypes = []reflect.Type{
	reflect.TypeFor[uint8](), reflect.TypeFor[int8](), reflect.TypeFor[uint16](), reflect.TypeFor[int16](),
	reflect.TypeFor[uint32](), reflect.TypeFor[int32](), reflect.TypeFor[float32](), reflect.TypeFor[bool](),
	typeString: reflect.TypeFor[string](), typeArray: nil,
	reflect.TypeFor[uint64](), reflect.TypeFor[int64](), reflect.TypeFor[float64](),
}

// decoder reads a GGUF header. After the first error, every read returns a zero value.
type decoder struct {
	file   *file
	window []byte // never modified, because strings point into it
	start  int64  // the window's offset in the file
	used   int    // bytes of the window; reslicing it instead would pay a write barrier for every read
	err    error
}

func (d *decoder) offset() int64 { return d.start + int64(d.used) }

// fail keeps the first error that is not nil.
func (d *decoder) fail(err error) {
	if d.err == nil && err != nil {
		d.window, d.used, d.err = nil, 0, err
	}
}

// take consumes n bytes. It returns nil after an error.
func (d *decoder) take(n int) []byte {
	if n > len(d.window)-d.used && !d.refill(n) {
		return nil
	}
	d.used += n
	return d.window[d.used-n : d.used]
}

// refill starts a new window of at least n bytes.
func (d *decoder) refill(n int) bool {
	if !d.holds(int64(n)) {
		return false
	}
	d.start, d.used = d.offset(), 0
	d.window = make([]byte, min(int64(max(n, windowBytes)), d.file.size()-d.start))
	if _, err := d.file.ReadAt(d.window, d.start); err != nil {
		d.fail(err)
	}
	return d.err == nil
}

// holds reports whether the header can have n more bytes, and fails if not.
func (d *decoder) holds(n int64) bool {
	switch end := d.offset() + n; {
	case end > d.file.size():
		d.fail(errors.New("the file is truncated or corrupt: it ends inside its header"))
	case end > maxHeaderBytes:
		d.fail(fmt.Errorf("the header is over the limit of %d MiB", maxHeaderBytes>>20))
	}
	return d.err == nil
}

func (d *decoder) uint32() uint32 {
	if b := d.take(4); b != nil {
		return binary.LittleEndian.Uint32(b)
	}
	return 0
}

func (d *decoder) uint64() uint64 {
	if b := d.take(8); b != nil {
		return binary.LittleEndian.Uint64(b)
	}
	return 0
}

// count reads a number of things that may not exceed limit.
func (d *decoder) count(things string, limit uint64) int {
	n := d.uint64()
	if n > limit {
		d.fail(fmt.Errorf("the header is corrupt: it claims %d %s, and the limit is %d", n, things, limit))
		return 0
	}
	return int(n)
}

// text reads a string that points into the window.
func (d *decoder) text(limit uint64) string {
	b := d.take(d.count("bytes of text", limit))
	if len(b) == 0 {
		return ""
	}
	return unsafe.String(unsafe.SliceData(b), len(b))
}

// name reads a key or a tensor's name, which does not keep the window alive.
func (d *decoder) name() string { return strings.Clone(d.text(maxNameBytes)) }

// value reads a metadata value with its type.
func (d *decoder) value() any {
	switch id := d.uint32(); id {
	case typeString:
		return strings.Clone(d.text(maxStringBytes))
	case typeArray:
		return d.array()
	default:
		if one := d.numbers(id, 1); d.err == nil {
			return reflect.ValueOf(one).Index(0).Interface()
		}
		return nil
	}
}

func (d *decoder) array() any {
	id, n := d.uint32(), d.count("array elements", maxArrayLength)
	if id != typeString {
		return d.numbers(id, n)
	}
	if !d.holds(8 * int64(n)) {
		return nil
	}
	texts := make([]string, n)
	for i := 0; i < n && d.err == nil; i++ {
		texts[i] = d.text(maxStringBytes)
	}
	return texts
}

// numbers reads a slice of n fixed-size values.
func (d *decoder) numbers(id uint32, n int) any {
	if id >= uint32(len(valueTypes)) || id == typeArray {
		d.fail(fmt.Errorf("the header is corrupt: %d is not a type that a value or an array's element can have", id))
		return nil
	}
	packed := d.take(n * int(valueTypes[id].Size()))
	if d.err != nil {
		return nil
	}
	slice := reflect.MakeSlice(reflect.SliceOf(valueTypes[id]), n, n).Interface()
	if _, err := binary.Decode(packed, binary.LittleEndian, slice); err != nil {
		d.fail(err)
	}
	return slice
}
