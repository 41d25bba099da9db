package checkpoint

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"path/filepath"
	"strings"

	"github.com/pipit/pipit/quant"
)

const (
	magic            = "GGUF"
	defaultAlignment = 32
)

// readGGUF reads a GGUF file and, if it is the first of a split, the others beside it.
func readGGUF(files *fileSet, path string) (*Checkpoint, error) {
	meta, tensors, err := readPart(files, path)
	if err != nil {
		return nil, err
	}
	if parts, _ := meta.Int("split.count"); parts > 1 {
		if tensors, err = appendParts(tensors, files, path, meta); err != nil {
			return nil, err
		}
	}
	// These describe the files and not the model, so they must not reach a file written from it.
	maps.DeleteFunc(meta, func(key string, _ any) bool { return key == keyAlignment || strings.HasPrefix(key, "split.") })
	c, err := New(meta, tensors)
	if err == nil {
		c.mendOllamaGemma3()
	}
	return c, err
}

// appendParts adds the tensors of a split's other files, given the path and metadata of the first.
func appendParts(tensors []*Tensor, files *fileSet, path string, meta Meta) ([]*Tensor, error) {
	parts, _ := meta.Int("split.count")
	suffix := func(i int64) string { return fmt.Sprintf("-%05d-of-%05d.gguf", i+1, parts) }
	stem, named := strings.CutSuffix(path, suffix(0))
	if index, _ := meta.Int("split.no"); index != 0 || !named {
		return nil, fmt.Errorf("this is part %d of a split GGUF: give the first part, named NAME%s, with the others beside it", index+1, suffix(0))
	}
	for i := int64(1); i < parts; i++ {
		partMeta, more, err := readPart(files, stem+suffix(i))
		if index, _ := partMeta.Int("split.no"); err == nil && index != i {
			err = fmt.Errorf("it says that it is part %d", index+1)
		}
		if err != nil {
			return nil, fmt.Errorf("part %s: %w", filepath.Base(stem+suffix(i)), err)
		}
		tensors = append(tensors, more...)
	}
	if want, ok := meta.Int("split.tensors.count"); ok && want != int64(len(tensors)) {
		return nil, fmt.Errorf("the parts hold %d tensors and should hold %d", len(tensors), want)
	}
	return tensors, nil
}

func readPart(files *fileSet, path string) (Meta, []*Tensor, error) {
	f, err := files.add(path)
	if err != nil {
		return nil, nil, err
	}
	d := &decoder{file: f}
	d.signature()
	tensorCount, keyCount := d.count("tensors", maxEntries), d.count("metadata keys", maxEntries)
	meta := d.metadata(keyCount)
	extents := d.extents(tensorCount)
	start := d.dataStart(meta, extents)
	if d.err != nil {
		return nil, nil, d.err
	}
	tensors, err := place(f, start, extents)
	return meta, tensors, err
}

// signature checks the magic bytes and the version.
func (d *decoder) signature() {
	head, err := d.file.head()
	if err == nil && !bytes.HasPrefix(head, []byte(magic)) {
		err = fmt.Errorf("not a GGUF file: it starts with %q", head[:min(len(head), 8)])
		if len(head) > 8 && head[8] == '{' {
			err = errors.New("this is a safetensors file: give its folder, with config.json and tokenizer.json")
		}
	}
	d.fail(err)
	d.take(len(magic))
	switch version := d.uint32(); {
	case version == 2, version == 3:
	case bits.ReverseBytes32(version) <= 3 && version != 0:
		d.fail(errors.New("big-endian GGUF is not supported: use the little-endian file"))
	default:
		d.fail(fmt.Errorf("GGUF version %d is not supported, only 2 and 3", version))
	}
}

func (d *decoder) metadata(count int) Meta {
	meta := Meta{}
	for range count {
		key := d.name()
		if d.err != nil {
			break
		}
		if meta[key] != nil {
			d.fail(errors.New("the key appears twice"))
		}
		if meta[key] = d.value(); d.err != nil {
			d.err = fmt.Errorf("metadata %q: %w", key, d.err)
			break
		}
	}
	return meta
}

func (d *decoder) extents(count int) []extent {
	var extents []extent
	for range count {
		t := &Tensor{Name: d.name()}
		if d.err != nil {
			break
		}
		t.Shape, t.Format = d.shape(), quant.Format(d.uint32())
		extents = append(extents, extent{t, d.uint64()})
		if d.err == nil {
			d.fail(checkFormat(t))
		}
		if d.err != nil {
			d.err = fmt.Errorf("tensor %q: %w", t.Name, d.err)
			break
		}
	}
	return extents
}

func (d *decoder) shape() []int {
	n := d.uint32()
	if n > maxDimensions {
		d.fail(fmt.Errorf("it claims %d dimensions, and the limit is %d", n, maxDimensions))
		return nil
	}
	dims := make([]uint64, n)
	for i := range dims {
		dims[i] = d.uint64()
	}
	shape, err := checkedShape(dims)
	d.fail(err)
	return shape
}

func checkFormat(t *Tensor) error {
	if !t.Format.Supported() {
		return fmt.Errorf("its format, %s, is not supported: use another quantization of the model, such as Q4_K_M or Q8_0", t.Format)
	}
	if t.Cols()%t.Format.BlockWeights() != 0 {
		return fmt.Errorf("rows of %d weights do not divide into %s blocks of %d", t.Cols(), t.Format, t.Format.BlockWeights())
	}
	return nil
}

// dataStart returns the offset of the tensors' data, once the whole header has been read.
func (d *decoder) dataStart(meta Meta, extents []extent) int64 {
	alignment := int64(defaultAlignment)
	if meta[keyAlignment] != nil {
		alignment, _ = meta.Int(keyAlignment)
	}
	if alignment > maxHeaderBytes || alignment <= 0 || alignment&(alignment-1) != 0 {
		d.fail(fmt.Errorf("the header is corrupt: %s is not a small power of two", keyAlignment))
		return 0
	}
	for _, e := range extents {
		if e.offset%uint64(alignment) != 0 {
			d.fail(fmt.Errorf("the header is corrupt: tensor %q is not aligned to %d bytes", e.Name, alignment))
		}
	}
	return alignUp(d.offset(), alignment)
}

func alignUp(n, alignment int64) int64 {
	return (n + alignment - 1) &^ (alignment - 1)
}
