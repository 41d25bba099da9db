package model

import (
	"cmp"
	"fmt"
	"math"

	"github.com/pipit/pipit/quant/checkpoint"
)

// keyReader reads an architecture's metadata and keeps the first error.
type keyReader struct {
	meta   checkpoint.Meta
	prefix string
	err    error
}

// size returns an integer from 1 to limit, even after an error. A fallback of 0 makes the key required.
func (k *keyReader) size(key string, fallback, limit int) int {
	n, _ := k.meta.Int(k.prefix + key)
	if k.meta[k.prefix+key] == nil {
		n = int64(fallback)
	}
	return k.bounded(key, n, limit)
}

// sizeAt is size for a key that may have a value for each layer.
func (k *keyReader) sizeAt(key string, layer, fallback, limit int) int {
	if each, ok := k.meta.Ints(k.prefix + key); ok && layer < len(each) {
		return k.bounded(key, int64(each[layer]), limit)
	}
	return k.size(key, fallback, limit)
}

// count is size for a key that may be 0, which it is if missing.
func (k *keyReader) count(key string, limit int) int {
	if n, ok := k.meta.Int(k.prefix + key); k.meta[k.prefix+key] == nil || ok && n == 0 {
		return 0
	}
	return k.size(key, 0, limit)
}

func (k *keyReader) bounded(key string, n int64, limit int) int {
	if n < 1 || n > int64(limit) {
		k.fail(key, fmt.Sprintf("one integer from 1 to %d", limit))
		return 1
	}
	return int(n)
}

// number returns a positive value that fits float32. A fallback of 0 makes the key required.
func (k *keyReader) number(key string, fallback float64) float64 {
	x, _ := k.meta.Float(k.prefix + key)
	if k.meta[k.prefix+key] == nil {
		x = fallback
	}
	if x >= math.SmallestNonzeroFloat32 && x <= math.MaxFloat32 {
		return x
	}
	k.fail(key, "a positive number")
	return 1
}

func (k *keyReader) flag(key string, fallback bool) bool {
	if value, ok := k.meta.Bool(k.prefix + key); ok {
		return value
	}
	return fallback
}

func (k *keyReader) fail(key, want string) {
	found := "missing"
	if value := k.meta[k.prefix+key]; value != nil {
		found = fmt.Sprint(value)
	}
	k.refuse("metadata %s%s is %.40q and must be %s", k.prefix, key, found, want)
}

func (k *keyReader) refuse(format string, args ...any) {
	k.err = cmp.Or(k.err, fmt.Errorf(format, args...))
}

// whole returns a width, which must divide into activation blocks.
func (k *keyReader) whole(what string, width int) int {
	if width%widthStep != 0 {
		k.refuse("the %s width is %d, and only multiples of %d are supported", what, width, widthStep)
	}
	return width
}

func (k *keyReader) checkHeadDim(dim int) {
	if dim%headDimStep != 0 || dim > maxHeadDim {
		k.refuse("heads of %d dimensions are not supported, only multiples of %d up to %d", dim, headDimStep, maxHeadDim)
	}
}
