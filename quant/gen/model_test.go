package main

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/pipit/pipit/quant/packing"
)

// BenchmarkModelledNEON reports what llvm-mca predicts for the NEON inner loops, with every
// operand in L1. These are models of the cores, not timings.
func BenchmarkModelledNEON(b *testing.B) {
	const rows = 4 * packing.Vectors
	for _, core := range []string{"neoverse-n1", "cortex-a72", "cortex-a53"} {
		cycles := func(b *testing.B, k kernel) float64 {
			text := assemble(k, func() assembler {
				return newNEON(newAssembly(k.signature, &pool{lanes: 4}), core == "neoverse-n1")
			})
			return modelCycles(b, core, blockLoop(text))
		}
		for _, f := range packing.Formats() {
			b.Run(core+"/"+f.Name, func(b *testing.B) {
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(rows*packing.Tile*min(f.Columns(), packing.Step))/cycles(b, tileKernel(f)), "prompt-MAC/cycle")
				b.ReportMetric(float64(rows*f.BlockBytes())/cycles(b, streamKernel(f, 1)), "decode-B/cycle")
				b.ReportMetric(float64(rows*f.BlockBytes())/cycles(b, streamKernel(f, 4)), "4-streams-B/cycle")
			})
		}
	}
}

// blockLoop gives the instructions of one round of a matrix kernel's loop over
// blocks, in LLVM's syntax, with the loop over a block's steps written out.
func blockLoop(function string) string {
	body := regexp.MustCompile(`(?s)loop2:\n(.*BNE loop2\n)`).FindStringSubmatch(function)[1]
	if inner := regexp.MustCompile(`(?s)loop3:\n(.*BNE loop3\n)`).FindStringSubmatch(body); inner != nil {
		steps, _ := strconv.Atoi(regexp.MustCompile(`mov x\d+, #(\d+)`).FindStringSubmatch(body)[1])
		body = strings.Replace(body, inner[0], strings.Repeat(inner[1], steps), 1)
	}
	return "top:\n" + regexp.MustCompile(`BNE loop\d`).ReplaceAllString(wordLine.ReplaceAllString(body, "$2"), "b.ne top")
}

func modelCycles(b *testing.B, core, loop string) float64 {
	const rounds = 50
	out := runLLVM(b, "llvm-mca", loop, "-mtriple=aarch64", "-mcpu="+core, "-all-views=false", "-summary-view", "-iterations="+strconv.Itoa(rounds))
	total, _ := strconv.Atoi(regexp.MustCompile(`Total Cycles:\s+(\d+)`).FindStringSubmatch(out)[1])
	return float64(total) / rounds
}
