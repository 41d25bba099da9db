package checkpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// architecture translates the folders of one model_type. config.json is unmarshalled into it.
type architecture interface {
	// describe checks config.json, and adds what it says to meta. It returns any tensors that follow from it.
	describe(meta Meta) ([]*Tensor, error)
	// translate gives a tensor its GGUF name, shape and row order, or returns nil to drop it.
	translate(t *Tensor) (*Tensor, error)
	// finish adds what the folder's other files say to c's metadata.
	finish(c *Checkpoint, dir string) error
}

// architectures gives, for each model_type, a config with transformers' defaults.
var architectures = map[string]func() architecture{
	"llama": newModelConfig, "qwen2": newModelConfig, "qwen3": newModelConfig,
	"qwen3_5": textOf(newQwen35Config), "qwen3_5_text": newQwen35Config, "lfm2": newLFM2Config,
	"bert": newBertConfig, "vit": newViTConfig, "idefics3": newSmolVLMConfig, "smolvlm": newSmolVLMConfig,
	"whisper": newWhisperConfig,
	"gemma3":  textOf(newGemma3Config), "gemma3_text": newGemma3Config, "gemma4": textOf(newGemma4Config), "gemma4_text": newGemma4Config,
	"smollm3": newSmolLM3Config, "phi3": newPhi3Config,
}

// readFolder presents a Hugging Face model folder as GGUF.
func readFolder(files *fileSet, dir string) (*Checkpoint, error) {
	meta := Meta{}
	a, tensors, err := readArchitecture(dir, meta)
	if err != nil {
		return nil, err
	}
	stored, err := readShards(files, dir)
	if err != nil {
		return nil, err
	}
	for _, t := range stored {
		if t, err = a.translate(t); err != nil {
			return nil, err
		} else if t != nil {
			tensors = append(tensors, t)
		}
	}
	c, err := New(meta, tensors)
	if err != nil {
		return nil, err
	}
	return c, a.finish(c, dir)
}

// CheckConfig reports what Open would hold against a safetensors folder's
// config.json. It reads no other file, so the weights need not be there yet.
func CheckConfig(dir string) error {
	_, _, err := readArchitecture(dir, Meta{})
	return err
}

// readArchitecture reads config.json into meta.
func readArchitecture(dir string, meta Meta) (architecture, []*Tensor, error) {
	var common struct {
		Type         string   `json:"model_type"`
		Quantization any      `json:"quantization_config"`
		Classes      []string `json:"architectures"`
	}
	err := readJSON(dir, "config.json", &common)
	create := architectures[common.Type]
	if slices.ContainsFunc(common.Classes, isBlockClass) {
		create = newBlockConfig
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil, errors.New("the folder has no config.json: give a Hugging Face model folder, or a GGUF file itself")
	case err != nil:
		return nil, nil, err
	case create == nil:
		return nil, nil, fmt.Errorf("config.json: model_type %.100q is not supported, only %v", common.Type, slices.Sorted(maps.Keys(architectures)))
	case common.Quantization != nil:
		return nil, nil, errors.New("config.json: quantization_config is not supported: use the model's F32, F16 or BF16 weights")
	}
	a := create()
	if err := readJSON(dir, "config.json", a); err != nil {
		return nil, nil, err
	}
	tensors, err := a.describe(meta)
	if err != nil {
		return nil, nil, fmt.Errorf("config.json: %w", err)
	}
	return a, tensors, nil
}

// readText reads one of the folder's text files, without its byte order mark.
func readText(dir, name string) ([]byte, error) {
	path := filepath.Join(dir, name)
	info, err := statRegular(path)
	if err != nil {
		return nil, err
	}
	if info.Size() > maxHeaderBytes {
		return nil, fmt.Errorf("%s is over the limit of %d MiB", name, maxHeaderBytes>>20)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if err := impostor(text); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return bytes.TrimPrefix(text, byteOrderMark), nil
}

func readJSON(dir, name string, into any) error {
	text, err := readText(dir, name)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, into); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// optional forgives a file's absence.
func optional(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
