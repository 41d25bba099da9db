package checkpoint

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/pipit/pipit/quant"
)

// extent is a tensor and its offset in the data that follows a file's header.
type extent struct {
	*Tensor
	offset uint64
}

// place connects tensors to their bytes in f, whose data begins at start, and returns them in file order.
// Tensors must lie inside the file and apart, so the work to read them is bounded by the file's size.
func place(f *file, start int64, extents []extent) ([]*Tensor, error) {
	slices.SortStableFunc(extents, func(a, b extent) int { return cmp.Compare(a.offset, b.offset) })
	length := uint64(max(f.size()-start, 0))
	tensors := make([]*Tensor, len(extents))
	for i, e := range extents {
		room := length - min(e.offset, length)
		if i+1 < len(extents) {
			room = min(room, extents[i+1].offset-e.offset)
		}
		if uint64(e.Size()) > room {
			return nil, explainMisfit(e, room, length)
		}
		e.data = io.NewSectionReader(f, start+int64(e.offset), e.Size())
		tensors[i] = e.Tensor
	}
	return tensors, nil
}

// explainMisfit says why a tensor does not fit in the room that it has, in data of the given length.
func explainMisfit(e extent, room, length uint64) error {
	// Forks use type 42 for 128 weights in 34 bytes, with the scale first or last. That is always smaller
	// than Q2_0's 64 weights in 18 bytes, so such a file ends up here.
	if e.Format == quant.Q2_0 && e.Cols()%128 == 0 && room-uint64(e.weights()/128*34) < defaultAlignment {
		return fmt.Errorf("tensor %q has type 42 in groups of 128 weights (Q2_0_g128, PQ2_0 or TQ2_0_g128), "+
			"which is not supported: use a file with llama.cpp's Q2_0, in groups of 64", e.Name)
	}
	if e.offset > length || uint64(e.Size()) > length-e.offset {
		return fmt.Errorf("the file is truncated or corrupt: tensor %q needs %d bytes at offset %d, and the data has %d bytes",
			e.Name, e.Size(), e.offset, length)
	}
	return fmt.Errorf("the file is corrupt: tensor %q overlaps the next one", e.Name)
}

// impostor recognizes, by its first bytes, what a failed download leaves in place of a model's file.
func impostor(head []byte) error {
	text := bytes.ToLower(bytes.TrimSpace(bytes.TrimPrefix(head[:min(len(head), 64)], byteOrderMark)))
	switch {
	case len(head) == 0:
		return errors.New("the file is empty")
	case bytes.HasPrefix(text, []byte("version https://git-lfs")):
		return errors.New("the file is a Git LFS pointer, not the data: run `git lfs pull`")
	case bytes.HasPrefix(text, []byte("<!doctype")), bytes.HasPrefix(text, []byte("<html")):
		return errors.New("the file is an HTML page: download the file itself, not the page that shows it")
	}
	return nil
}

var byteOrderMark = []byte("\ufeff")

// head returns the first bytes of a file, enough to tell its kind.
func (f *file) head() ([]byte, error) {
	head := make([]byte, min(f.size(), 64))
	if _, err := f.ReadAt(head, 0); err != nil {
		return nil, err
	}
	return head, impostor(head)
}
