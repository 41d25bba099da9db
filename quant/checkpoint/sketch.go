package checkpoint

import (
	"maps"
	"os"
	"reflect"
	"strings"
)

// Sketch returns as much of c's header as tells what loading it takes: a GGUF
// header without the vocabulary, and with only the start of long texts.
func (c *Checkpoint) Sketch(more Meta) ([]byte, error) {
	const longestText = 64
	meta := maps.Clone(more)
	for key, value := range c.Meta {
		if text, ok := value.(string); ok {
			meta[key] = text[:min(len(text), longestText)]
		} else if reflect.TypeOf(value).Kind() != reflect.Slice || !strings.HasPrefix(key, "tokenizer.") {
			meta[key] = value
		}
	}
	return (&Checkpoint{Meta: meta, Tensors: c.Tensors}).header()
}

// FromSketch returns a checkpoint that is for sizing only. Its tensors read as float32 ones.
func FromSketch(sketch []byte) (*Checkpoint, error) {
	d := &decoder{file: &file{info: sized{n: int64(len(sketch))}}, window: sketch}
	d.take(len(magic) + 4)
	tensorCount, keyCount := d.count("tensors", maxEntries), d.count("metadata keys", maxEntries)
	meta := d.metadata(keyCount)
	var tensors []*Tensor
	for _, e := range d.extents(tensorCount) {
		e.data = ones{}
		tensors = append(tensors, e.Tensor)
	}
	if d.err != nil {
		return nil, d.err
	}
	return New(meta, tensors)
}

// sized describes a file that is wholly in a decoder's window.
type sized struct {
	os.FileInfo
	n int64
}

func (s sized) Size() int64 { return s.n }

type ones struct{}

func (ones) ReadAt(p []byte, off int64) (int, error) {
	for i := range p {
		p[i] = "\x00\x00\x80\x3f"[(off+int64(i))%4]
	}
	return len(p), nil
}

// TensorOffsets returns where the tensors of a GGUF file start, in order. Unlike
// Open it keeps none of the metadata, so it takes little memory.
func TensorOffsets(path string) ([]int64, error) {
	files := newFileSet(1)
	defer files.close()
	f, err := files.add(path)
	if err != nil {
		return nil, err
	}
	d := &decoder{file: f}
	d.signature()
	tensorCount, keyCount := d.count("tensors", maxEntries), d.count("metadata keys", maxEntries)
	meta := d.onlyKey(keyAlignment, keyCount)
	extents := d.extents(tensorCount)
	start := d.dataStart(meta, extents)
	if d.err != nil {
		return nil, d.err
	}
	if _, err := place(f, start, extents); err != nil {
		return nil, err
	}
	var offsets []int64
	for _, e := range extents {
		offsets = append(offsets, start+int64(e.offset))
	}
	return offsets, nil
}

// onlyKey reads past count entries of metadata, and keeps one.
func (d *decoder) onlyKey(key string, count int) Meta {
	meta := Meta{}
	for i := 0; i < count && d.err == nil; i++ {
		if d.text(maxNameBytes) == key {
			meta[key] = d.value()
			continue
		}
		id, n := d.uint32(), 1
		if id == typeArray {
			id, n = d.uint32(), d.count("array elements", maxArrayLength)
		}
		d.skip(id, n)
	}
	return meta
}

func (d *decoder) skip(id uint32, n int) {
	if id != typeString {
		d.numbers(id, n)
		return
	}
	for i := 0; i < n && d.err == nil; i++ {
		d.text(maxStringBytes)
	}
}
