// Package portable holds the kernels in plain Go and the weight packers, which quant/gen
// writes and documents. They check nothing: call them through quant/kernel.
package portable
