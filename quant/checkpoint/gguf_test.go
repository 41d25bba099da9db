package checkpoint_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/pipit/pipit/hal/testenv"
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model/modeltest"
)

// fields spells out a file without the writer: a string has its length first, and an int is 64 bits.
func fields(values ...any) (b []byte) {
	for _, value := range values {
		switch v := value.(type) {
		case string:
			b = append(append(b, fields(len(v))...), v...)
		case int:
			b = binary.LittleEndian.AppendUint64(b, uint64(v))
		default:
			b = must(binary.Append(b, binary.LittleEndian, v))
		}
	}
	return b
}

func rawGGUF(tensors, keys any, rest ...any) []byte {
	return append(fields([]byte("GGUF"), uint32(3), tensors, keys), fields(rest...)...)
}

func withData(header []byte, size int) []byte {
	return append(header, make([]byte, -len(header)&31+size)...)
}

func TestEveryValueTypeSurvivesWriting(t *testing.T) {
	c := modeltest.New(t, modeltest.Options{Format: quant.Q4_K, Layers: 1})
	for i, value := range []any{
		uint8(200), int8(-2), uint16(3), int16(-4), uint32(5), int32(-6), float32(7.5), true, "", uint64(1 << 63), int64(-9), 0.1,
		[]uint8{1}, []int64{-1, 2}, []bool{true, false}, []float32{}, []string{"", "é\x00"},
	} {
		c.Meta[fmt.Sprint("test.", i)] = value
	}
	wantSame(t, open(t, save(t, t.TempDir(), "m.gguf", encode(t, c))), c)
	c.Meta["test.int"] = 1
	wantError(t, c.WriteGGUF(io.Discard), "no type for int")
}

func TestGetters(t *testing.T) {
	m := checkpoint.Meta{"small": uint8(3), "huge": uint64(1 << 63), "list": []uint32{1, 2}, "wide": []int64{1 << 40}, "text": []string{"a"}}
	got := fmt.Sprintln(m.Int("small")) + fmt.Sprintln(m.Float("small")) + fmt.Sprintln(m.Ints("list")) +
		fmt.Sprintln(m.Int("huge")) + fmt.Sprintln(m.Ints("wide")) + fmt.Sprintln(m.Ints("text")) + fmt.Sprintln(m.Float("absent"))
	if got != "3 true\n3 true\n[1 2] true\n0 false\n[] false\n[] false\n0 false\n" {
		t.Error(got)
	}
}

func TestVersion2WithItsOwnAlignment(t *testing.T) {
	file := rawGGUF(1, 1, "general.alignment", uint32(4), uint32(256), "w", uint32(1), 2, quant.F32, 0)
	file[4] = 2
	file = slices.Concat(file, make([]byte, 256-len(file)), fields(float32(1), float32(2)))
	c := open(t, save(t, t.TempDir(), "m.gguf", file))
	if got := must(c.Tensor("w").Floats()); !slices.Equal(got, []float32{1, 2}) {
		t.Error(got)
	}
	wantSame(t, open(t, save(t, t.TempDir(), "m.gguf", encode(t, c))), c)
}

func TestVocabularyOnlyFile(t *testing.T) {
	c := open(t, testenv.Cases(t, "tokenizer-cases", "ggml-vocab-gpt-2.gguf"))
	tokens, _ := c.Meta.Strings("tokenizer.ggml.tokens")
	if len(tokens) != 50257 || tokens[50256] != "<|endoftext|>" || c.Quantization() != "" {
		t.Errorf("%d tokens, quantization %q", len(tokens), c.Quantization())
	}
}

func TestBadGGUFIsRefusedByName(t *testing.T) {
	const one, two, text, array = uint32(1), uint32(2), uint32(8), uint32(9)
	const vast = uint64(1 << 62)
	for want, file := range map[string][]byte{
		"is empty":                   {},
		"Git LFS pointer":            []byte("version https://git-lfs.github.com/spec/v1\noid sha256:00\n"),
		"HTML page":                  []byte("\n<!DOCTYPE html>\n<html>"),
		"not a GGUF file":            []byte("PK\x03\x04"),
		"give its folder":            fields("{}"),
		"version 1 ":                 []byte("GGUF\x01\x00\x00\x00"),
		"big-endian":                 []byte("GGUF\x00\x00\x00\x03"),
		"904 tensors":                rawGGUF(vast, 0),
		"904 metadata keys":          rawGGUF(0, vast),
		"904 bytes of text":          rawGGUF(0, 1, "k", text, vast),
		"904 array elements":         rawGGUF(0, 1, "k", array, text, vast),
		`"strings": the file is tru`: rawGGUF(0, 1, "strings", array, text, 1<<20),
		`"floats": the file is trun`: rawGGUF(0, 1, "floats", array, uint32(12), 1<<20),
		"13 is not a type":           rawGGUF(0, 1, "k", uint32(13)),
		"9 is not a type":            rawGGUF(0, 1, "k", array, array, 1),
		"key appears twice":          rawGGUF(0, 2, "k", text, "a", "k", text, "b"),
		"power of two":               rawGGUF(0, 1, "general.alignment", uint32(4), uint32(0)),
		"5 dimensions":               rawGGUF(1, 0, "w", uint32(5)),
		"[8 0] is empty":             rawGGUF(1, 0, "w", two, 8, 0, quant.F32, 0),
		"absurdly large":             rawGGUF(1, 0, "w", uint32(3), 1<<30, 1<<30, 16, quant.F32, 0),
		"IQ2_XXS, is not supported":  rawGGUF(1, 0, "w", one, 256, uint32(16), 0),
		"do not divide into Q4_K":    rawGGUF(1, 0, "w", one, 32, quant.Q4_K, 0),
		"not aligned":                withData(rawGGUF(1, 0, "w", one, 8, quant.F32, 4), 64),
		"needs 36 bytes":             withData(rawGGUF(1, 0, "w", one, 9, quant.F32, 0), 35),
		"at offset 1844674407":       withData(rawGGUF(1, 0, "w", one, 8, quant.F32, uint64(math.MaxUint64-31)), 64),
		`"a" overlaps`:               withData(rawGGUF(2, 0, "b", one, 8, quant.F32, 32, "a", one, 9, quant.F32, 0), 64),
		`tensor "a" appears twice`:   withData(rawGGUF(2, 0, "a", one, 8, quant.F32, 0, "a", one, 8, quant.F32, 32), 64),
		`"last" has type 42 in grou`: withData(rawGGUF(1, 0, "last", two, 128, 64, quant.Q2_0, 0), 64*34),
		`"first" has type 42 in gro`: withData(rawGGUF(2, 0, "first", two, 128, 64, quant.Q2_0, 0, "n", one, 64, quant.F32, 64*34), 4096),
	} {
		wantRefused(t, save(t, t.TempDir(), "m.gguf", file), want)
	}
	open(t, save(t, t.TempDir(), "m.gguf", withData(rawGGUF(1, 0, "w", two, 128, 64, quant.Q2_0, 0), 64*36)))
}

func smallModel(t testing.TB) *checkpoint.Checkpoint {
	return modeltest.New(t, modeltest.Options{Format: quant.Q4_0, Layers: 1, Width: 32, FFN: 32, Heads: 2, HeadDim: 16})
}

func TestTruncatedFileIsRefused(t *testing.T) {
	file := encode(t, smallModel(t))
	path := save(t, t.TempDir(), "m.gguf", file)
	for size := len(file) - 1; size >= 4; size -= 37 {
		_, err := checkpoint.Open(truncated(t, path, size))
		wantError(t, err, "truncated")
	}
}

func truncated(t *testing.T, path string, size int) string {
	t.Helper()
	if err := os.Truncate(path, int64(size)); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestReadAtEdges(t *testing.T) {
	path := save(t, t.TempDir(), "m.gguf", encode(t, smallModel(t)))
	tensor, p := open(t, path).Tensors[0], make([]byte, 8)
	for off, want := range map[int64]int{tensor.Size() - 3: 3, tensor.Size(): 0, math.MaxInt64: 0} {
		if n, err := tensor.ReadAt(p, off); n != want || !errors.Is(err, io.EOF) {
			t.Errorf("at %d: read %d, %v", off, n, err)
		}
	}
	truncated(t, path, 100)
	_, err := tensor.ReadAt(p, 0)
	wantError(t, err, "truncated while in use")
}

// split writes a model as llama-gguf-split does, with one tensor in each part.
func split(t *testing.T) (whole *checkpoint.Checkpoint, paths []string) {
	dir, count := t.TempDir(), len(smallModel(t).Tensors)
	whole, meta := smallModel(t), smallModel(t).Meta
	for i := range count {
		meta["split.no"], meta["split.count"], meta["split.tensors.count"] = uint16(i), uint16(count), int32(count)
		part := encode(t, must(checkpoint.New(meta, whole.Tensors[i:i+1])))
		paths = append(paths, save(t, dir, fmt.Sprintf("m-%05d-of-%05d.gguf", i+1, count), part))
		meta = checkpoint.Meta{}
	}
	return whole, paths
}

func TestSplitGGUF(t *testing.T) {
	whole, paths := split(t)
	wantSame(t, open(t, paths[0]), whole)
	wantRefused(t, paths[1], "part 2 of a split GGUF: give the first part")
	must(0, os.Rename(paths[3], paths[2]))
	wantRefused(t, paths[0], "says that it is part 4")
	must(0, os.Remove(paths[2]))
	wantRefused(t, paths[0], "part m-00003-of-00011.gguf")
}

// largeHeader writes a header of the size of Qwen's.
func largeHeader(t testing.TB) string {
	c := smallModel(t)
	c.Meta["tokenizer.ggml.tokens"] = slices.Repeat([]string{"Ġexample"}, 150_000)
	c.Meta["tokenizer.ggml.merges"] = slices.Repeat([]string{"Ġexa mple"}, 150_000)
	c.Meta["tokenizer.ggml.token_type"] = make([]int32, 150_000)
	return save(t, t.TempDir(), "m.gguf", encode(t, c))
}

func TestLargeHeaderIsCheapAndIsFreed(t *testing.T) {
	path := largeHeader(t)
	runtime.GC()
	before := memory()
	c := must(checkpoint.Open(path))
	template, tensor := c.Meta["tokenizer.chat_template"], c.Tensors[0]
	_ = c.Close()
	runtime.GC()
	after := memory()
	if n := after.Mallocs - before.Mallocs; n > 1000 {
		t.Errorf("%d allocations", n)
	}
	if kept := int64(after.HeapAlloc - before.HeapAlloc); kept > 64<<10 {
		t.Errorf("%d bytes stay alive", kept)
	}
	runtime.KeepAlive(template)
	runtime.KeepAlive(tensor)
}

func TestMetaFootprintIsWhatOpenAllocates(t *testing.T) {
	path := largeHeader(t)
	before := memory().TotalAlloc
	c := open(t, path)
	if took, said := int64(memory().TotalAlloc-before), c.Meta.Footprint(); said < took*9/10 || said > took*11/10 {
		t.Errorf("Open took %d bytes, and the footprint is %d", took, said)
	}
}

func BenchmarkOpen(b *testing.B) {
	path := largeHeader(b)
	b.ReportAllocs()
	for b.Loop() {
		_ = must(checkpoint.Open(path)).Close()
	}
}
