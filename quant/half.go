package quant

import "github.com/x448/float16"

// FromHalf widens an IEEE 754 half-precision number.
func FromHalf(bits uint16) float32 { return float16.Frombits(bits).Float32() }

// ToHalf rounds to the nearest half-precision number, ties to even.
func ToHalf(x float32) uint16 { return float16.Fromfloat32(x).Bits() }
