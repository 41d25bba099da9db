package job

import (
	"cmp"
	"regexp"
	"slices"
)

// The forms of the KV cache.
const (
	Int8Cache = "int8"
	F16Cache  = "f16"
)

// LoadOptions are a load request's fields, as they were sent. This package
// checks their form; package load decides what they mean.
type LoadOptions struct {
	Context         *int32    `json:"context,omitempty" ops:"load"`
	MaxBatchSize    *int32    `json:"max_batch_size,omitempty" ops:"load"`
	MaxCachedShards *int32    `json:"max_cached_shards,omitempty" ops:"load"`
	KVCache         string    `json:"kv_cache,omitempty" ops:"load"`
	Quantization    *Packing  `json:"quantization,omitempty" ops:"load"`
	Drafting        *Drafting `json:"drafting,omitempty" ops:"load"`
	Parallel        *Parallel `json:"parallel,omitempty" ops:"load"`
	Completion      *Policy   `json:"completion,omitempty" ops:"load"`
	Pin             *bool     `json:"pin,omitempty" ops:"load"`
}

// Packing is how to quantize a float model as it loads.
type Packing struct {
	Bits      int32  `json:"bits"`
	GroupSize *int32 `json:"group_size,omitempty"`
}

// Drafting is how tokens are proposed ahead of the model.
type Drafting struct {
	Mode      string `json:"mode"`
	Model     string `json:"model,omitempty"`
	MaxTokens *int32 `json:"max_tokens,omitempty"`
}

// Parallel spreads a model over devices.
type Parallel struct {
	Devices           []string `json:"devices,omitempty"`
	MaxBatchSize      *int32   `json:"max_batch_size,omitempty"`
	MaxSequenceLength *int32   `json:"max_sequence_length,omitempty"`
	Completion        *Policy  `json:"completion,omitempty"`
}

// Policy is the deadline for an exchange between devices, and what to do when it passes.
type Policy struct {
	DeadlineMS float64 `json:"deadline_ms"`
	OnTimeout  string  `json:"on_timeout,omitempty"`
}

// Need itemizes the memory of a whole process, in bytes.
type Need struct {
	Weights     int64 `json:"weights"`
	KVCache     int64 `json:"kv_cache"`
	Scratch     int64 `json:"scratch"`
	Tokenizer   int64 `json:"tokenizer"`
	DraftModel  int64 `json:"draft_model"`
	Constraints int64 `json:"constraints"`
	Jobs        int64 `json:"jobs"`
	Agent       int64 `json:"agent"`
	OtherModels int64 `json:"other_models"`
}

// Total is the sum of the items.
func (n Need) Total() int64 {
	return n.Weights + n.KVCache + n.Scratch + n.Tokenizer + n.DraftModel + n.Constraints + n.Jobs + n.Agent + n.OtherModels
}

// Plus adds two needs, item by item.
func (n Need) Plus(o Need) Need {
	return Need{ // unkeyed, so that a new item cannot be forgotten
		n.Weights + o.Weights, n.KVCache + o.KVCache, n.Scratch + o.Scratch, n.Tokenizer + o.Tokenizer,
		n.DraftModel + o.DraftModel, n.Constraints + o.Constraints, n.Jobs + o.Jobs, n.Agent + o.Agent, n.OtherModels + o.OtherModels,
	}
}

// Remedies are changes to a refused load. Any one of them makes it fit.
type Remedies struct {
	Context      int      `json:"context,omitempty"`        // the largest
	MaxBatchSize int      `json:"max_batch_size,omitempty"` // the largest
	Bits         int      `json:"bits,omitempty"`           // the most
	KVCache      string   `json:"kv_cache,omitempty"`
	Unload       []string `json:"unload,omitempty"` // all of these
	MemoryLimit  int64    `json:"memory_limit,omitempty"`
}

var deviceName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,64}$`)

// check leaves sizes that are not positive to package load, which has codes for them.
func (o LoadOptions) check() error {
	parallel := Or(o.Parallel, Parallel{})
	if batch := max(Or(o.MaxBatchSize, 0), Or(parallel.MaxBatchSize, 0)); batch > maxBatchSize {
		return invalid(`"max_batch_size" must be from 1 to %d, not %d`, maxBatchSize, batch)
	}
	if !slices.Contains([]string{"", Int8Cache, F16Cache}, o.KVCache) {
		return invalid(`"kv_cache" must be %s or %s, not %.40q`, Int8Cache, F16Cache, o.KVCache)
	}
	return cmp.Or(checkModelName(Or(o.Drafting, Drafting{}).Model), checkDevices(parallel.Devices))
}

func checkDevices(names []string) error {
	if at := slices.IndexFunc(names, func(name string) bool { return !deviceName.MatchString(name) }); at >= 0 {
		return invalid(`each of "devices" must be 1 to 64 of the characters A-Z a-z 0-9 . _ -, not %.70q`, names[at])
	}
	return nil
}
