package ota

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"math/bits"
	"os"
	"slices"
	"sync/atomic"

	"github.com/restic/chunker"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/store"
)

// A device cuts its installed models as the release was cut, so a change to any
// of these belongs to a new format.
const (
	polynomial      = chunker.Pol(0x3DA3358B4DC173)
	maxChunkBytes   = 1 << 20
	indexEntryBytes = 4 + sha256.Size // a chunk's size, little-endian, and its hash
)

// A grain bounds chunks. Past least bytes, a cut comes after 1<<bits more on average.
type grain struct{ least, most, bits int }

// weightGrain hashes only a fifth of the bytes for cuts. Its chunks would be slow
// to fall in step after an insertion, but each tensor starts afresh.
var weightGrain = grain{512 << 10, maxChunkBytes, 17}

// headerGrain is about a thousandth of the file, so that an edit costs a small model as little as a large one.
func headerGrain(fileBytes int64) grain {
	n := min(max(bits.Len64(uint64(fileBytes))-11, 8), 17)
	return grain{1 << n / 2, 4 << n, n}
}

// A section is a file's header or one of its tensors. No chunk reaches beyond its section.
type section struct {
	*io.SectionReader
	grain
}

// sections returns those of f, as it would be cut in the place of like.
func sections(f *os.File, like File) (all []section, err error) {
	starts, err := tensorStarts(f.Name(), like.Architecture)
	if err != nil {
		return nil, err
	}
	start, g := int64(0), headerGrain(like.Size)
	for _, end := range append(starts, 1<<62) {
		all = append(all, section{io.NewSectionReader(f, start, end-start), g})
		start, g = end, weightGrain
	}
	return all, nil
}

func tensorStarts(path, architecture string) ([]int64, error) {
	if architecture == store.Ensemble {
		return nil, nil
	}
	return checkpoint.TensorOffsets(path)
}

// A cutter is one goroutine's means to cut sections.
type cutter struct {
	chunker *chunker.Chunker // made at the first cut, which most transfers never need
	buffer  []byte
}

func newCutter() *cutter { return &cutter{buffer: make([]byte, maxChunkBytes)} }

// cut calls each with the section's chunks, in order. A chunk's bytes last until each returns.
func (c *cutter) cut(ctx context.Context, s section, each func(chunk []byte) error) error {
	if c.chunker == nil {
		c.chunker = chunker.New(nil, polynomial)
	}
	c.chunker.ResetWithBoundaries(s, polynomial, uint(s.least), uint(s.most))
	c.chunker.SetAverageBits(s.bits)
	for ctx.Err() == nil {
		chunk, err := c.chunker.Next(c.buffer)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = each(chunk.Data)
		}
		if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func appendEntry(index []byte, o Object) []byte {
	return append(binary.LittleEndian.AppendUint32(index, uint32(o.Size)), o.Digest[:]...)
}

// A chunk is an object at its place in a file.
type chunk struct {
	Object
	offset int64
	placed atomic.Bool
}

// A layout is a file's chunks.
type layout struct {
	chunks []chunk  // in the file's order
	sorted []*chunk // by size, then by hash
}

func parseIndex(index []byte, fileBytes int64) (layout, error) {
	invalid := errors.New("the index of chunks does not describe the file")
	if len(index)%indexEntryBytes != 0 {
		return layout{}, invalid
	}
	l, offset := layout{chunks: make([]chunk, 0, len(index)/indexEntryBytes)}, int64(0)
	for entry := range slices.Chunk(index, indexEntryBytes) {
		o := Object{Hash(entry[4:]), int64(binary.LittleEndian.Uint32(entry))}
		if o.Size < 1 || o.Size > maxChunkBytes {
			return layout{}, invalid
		}
		l.chunks, offset = append(l.chunks, chunk{Object: o, offset: offset}), offset+o.Size
	}
	if offset != fileBytes {
		return layout{}, invalid
	}
	l.sort()
	return l, nil
}

func (l *layout) sort() {
	l.sorted = make([]*chunk, len(l.chunks))
	for i := range l.chunks {
		l.sorted[i] = &l.chunks[i]
	}
	slices.SortStableFunc(l.sorted, func(a, b *chunk) int { return compareChunk(a, b.Object) })
}

func compareChunk(c *chunk, o Object) int {
	return cmp.Or(cmp.Compare(c.Size, o.Size), slices.Compare(c.Digest[:], o.Digest[:]))
}

// hasSize spares the hashing of most chunks that are of no use.
func (l layout) hasSize(size int) bool {
	_, found := slices.BinarySearchFunc(l.sorted, int64(size), func(c *chunk, size int64) int { return cmp.Compare(c.Size, size) })
	return found
}

// places returns the chunks that are o, in the file's order.
func (l layout) places(o Object) []*chunk {
	first, _ := slices.BinarySearchFunc(l.sorted, o, compareChunk)
	count, _ := slices.BinarySearchFunc(l.sorted[first:], o, func(c *chunk, o Object) int { return 2*compareChunk(c, o) - 1 })
	return l.sorted[first : first+count]
}
