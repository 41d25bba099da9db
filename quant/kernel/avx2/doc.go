// Package avx2 holds the AVX2 kernels, which quant/gen writes and documents.
// They check nothing: call them through quant/kernel.
package avx2
