package checkpoint

import (
	"math"
	"reflect"
)

const (
	keyArchitecture = "general.architecture"
	keyAlignment    = "general.alignment"
	keyFileType     = "general.file_type"
)

// Meta is GGUF metadata. A value is a string, a bool, a sized integer or a float, or a slice of one of them.
// Each getter reports false for a key that is absent or of another type.
//
// Slices are shared, so callers must not modify them. The elements of a []string point into the file's
// header and keep it in memory: copy those that should outlive the checkpoint.
type Meta map[string]any

// String returns a text value.
func (m Meta) String(key string) (string, bool) { return lookup[string](m, key) }

// Bool returns a boolean value.
func (m Meta) Bool(key string) (bool, bool) { return lookup[bool](m, key) }

// Strings returns an array of text.
func (m Meta) Strings(key string) ([]string, bool) { return lookup[[]string](m, key) }

// Floats returns an array of float32.
func (m Meta) Floats(key string) ([]float32, bool) { return lookup[[]float32](m, key) }

// Int returns an integer of any width that fits int64.
func (m Meta) Int(key string) (int64, bool) { return integer(reflect.ValueOf(m[key])) }

// Float returns a number of any type.
func (m Meta) Float(key string) (float64, bool) {
	v := reflect.ValueOf(m[key])
	if v.CanFloat() {
		return v.Float(), true
	}
	n, ok := integer(v)
	return float64(n), ok
}

// Ints returns an array of integers of any width whose values fit int32.
func (m Meta) Ints(key string) ([]int32, bool) {
	if ints, ok := lookup[[]int32](m, key); ok {
		return ints, true
	}
	v := reflect.ValueOf(m[key])
	if v.Kind() != reflect.Slice {
		return nil, false
	}
	ints := make([]int32, v.Len())
	for i := range ints {
		n, ok := integer(v.Index(i))
		if ints[i] = int32(n); !ok || int64(ints[i]) != n {
			return nil, false
		}
	}
	return ints, true
}

// Footprint is about the bytes that reading m from a GGUF header takes: its arrays as
// they are in the file, and again as Go values.
func (m Meta) Footprint() (bytes int64) {
	const perText = 8 + 16 // its length in the file, and a string
	for _, value := range m {
		if texts, ok := value.([]string); ok {
			for _, text := range texts {
				bytes += perText + int64(len(text))
			}
		} else if v := reflect.ValueOf(value); v.Kind() == reflect.Slice {
			bytes += 2 * int64(v.Len()) * int64(v.Type().Elem().Size())
		}
	}
	return bytes
}

func lookup[T any](m Meta, key string) (T, bool) {
	v, ok := m[key].(T)
	return v, ok
}

func integer(v reflect.Value) (int64, bool) {
	switch {
	case v.CanInt():
		return v.Int(), true
	case v.CanUint() && v.Uint() <= math.MaxInt64:
		return int64(v.Uint()), true
	}
	return 0, false
}
