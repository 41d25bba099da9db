// Package portable holds the kernels in plain Go, which quant/gen writes and documents.
// They check nothing: call them through quant/kernel.
package portable
