// Package arm holds the NEON kernels, which quant/gen writes and documents. Those whose
// names end in Dot need the SDOT instruction. They check nothing: call them through quant/kernel.
package arm
