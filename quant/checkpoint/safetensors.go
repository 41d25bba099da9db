package checkpoint

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pipit/pipit/quant"
)

const (
	singleFile = "model.safetensors"
	indexFile  = "model.safetensors.index.json"
)

var dtypes = map[string]quant.Format{"F32": quant.F32, "F16": quant.F16, "BF16": quant.BF16}

// readShards returns a folder's tensors under their Hugging Face names.
func readShards(files *fileSet, dir string) ([]*Tensor, error) {
	names, err := shardNames(dir)
	if err != nil {
		return nil, err
	}
	var tensors []*Tensor
	for _, name := range names {
		more, err := readShard(files, filepath.Join(dir, name))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		tensors = append(tensors, more...)
	}
	return tensors, nil
}

func shardNames(dir string) ([]string, error) {
	if _, err := os.Stat(filepath.Join(dir, singleFile)); err == nil {
		return []string{singleFile}, nil
	}
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if err := readJSON(dir, indexFile, &index); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the folder has neither %s nor %s", singleFile, indexFile)
	} else if err != nil {
		return nil, err
	}
	names := slices.Compact(slices.Sorted(maps.Values(index.WeightMap)))
	for _, name := range names {
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("%s names %q, which is outside the folder", indexFile, name)
		}
	}
	return names, nil
}

func readShard(files *fileSet, path string) ([]*Tensor, error) {
	f, err := files.add(path)
	if err != nil {
		return nil, err
	}
	header, err := readShardHeader(f)
	if err != nil {
		return nil, err
	}
	extents, err := parseShardHeader(header)
	if err != nil {
		return nil, err
	}
	return place(f, 8+int64(len(header)), extents)
}

// readShardHeader returns the JSON that follows the file's 8-byte length.
func readShardHeader(f *file) ([]byte, error) {
	head, err := f.head()
	if err != nil {
		return nil, err
	}
	if len(head) <= 8 || head[8] != '{' {
		return nil, fmt.Errorf("not a safetensors file: it starts with %q", head[:min(len(head), 9)])
	}
	size := binary.LittleEndian.Uint64(head)
	if limit := min(f.size()-8, maxStringBytes); size > uint64(limit) {
		return nil, fmt.Errorf("the file is truncated or corrupt: it claims a header of %d bytes, and at most %d are possible", size, limit)
	}
	header := make([]byte, size)
	_, err = f.ReadAt(header, 8)
	return header, err
}

// parseShardHeader goes member by member, because a map would hide a name that appears twice.
func parseShardHeader(header []byte) ([]extent, error) {
	d := json.NewDecoder(bytes.NewReader(header))
	if _, err := d.Token(); err != nil || !json.Valid(header) {
		return nil, errors.New("the header is corrupt: it is not JSON")
	}
	var extents []extent
	for d.More() {
		var raw json.RawMessage
		name, err := d.Token()
		if err := cmp.Or(err, d.Decode(&raw)); err != nil {
			return nil, err
		}
		// Older transformers saved position_ids, which only count from 0.
		if name == "__metadata__" || strings.HasSuffix(fmt.Sprint(name), ".position_ids") {
			continue
		}
		e, err := parseShardEntry(fmt.Sprint(name), raw)
		if err != nil {
			return nil, fmt.Errorf("tensor %.200q: %w", name, err)
		}
		extents = append(extents, e)
	}
	return extents, nil
}

func parseShardEntry(name string, raw []byte) (extent, error) {
	var entry struct {
		Dtype   string    `json:"dtype"`
		Shape   []uint64  `json:"shape"`
		Offsets [2]uint64 `json:"data_offsets"`
	}
	if err := json.Unmarshal(raw, &entry); err != nil {
		return extent{}, err
	}
	format, ok := dtypes[entry.Dtype]
	if !ok {
		return extent{}, fmt.Errorf("its type, %.20q, is not supported: use the model's F32, F16 or BF16 weights", entry.Dtype)
	}
	if len(entry.Shape) > maxDimensions {
		return extent{}, fmt.Errorf("it has %d dimensions, and the limit is %d", len(entry.Shape), maxDimensions)
	}
	slices.Reverse(entry.Shape)
	shape, err := checkedShape(entry.Shape)
	if err != nil {
		return extent{}, err
	}
	t := &Tensor{Name: name, Format: format, Shape: shape}
	if entry.Offsets[1]-entry.Offsets[0] != uint64(t.Size()) {
		return extent{}, fmt.Errorf("its shape needs %d bytes, and its offsets are %v", t.Size(), entry.Offsets)
	}
	return extent{t, entry.Offsets[0]}, nil
}
