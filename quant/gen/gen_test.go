package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/pipit/pipit/hal/testenv"
)

func committed(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", "..", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestGeneratedFilesAreCurrent(t *testing.T) {
	for name, want := range generate() {
		if committed(t, name) != want {
			t.Errorf("%s is stale: run go generate ./quant/kernel", name)
		}
	}
}

const armFile = "arm/kernels_arm64.s"

var wordLine = regexp.MustCompile(`WORD \$0x([0-9a-f]{8}) // (.*)`)

func runLLVM(t testing.TB, tool, input string, args ...string) string {
	t.Helper()
	var diagnostics bytes.Buffer
	cmd := exec.CommandContext(t.Context(), testenv.Program(t, tool+"-19"), args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &diagnostics
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%.2000s", tool, err, &diagnostics)
	}
	return string(out)
}

func TestNEONEncodingsMatchLLVM(t *testing.T) {
	words := wordLine.FindAllStringSubmatch(committed(t, armFile), -1)
	source := strings.Join(each(len(words), func(i int) string { return words[i][2] }), "\n")
	out := runLLVM(t, "llvm-mc", source, "-triple=aarch64", "-mattr=+dotprod", "-show-encoding")
	encodings := regexp.MustCompile(`encoding: \[(.*)\]`).FindAllStringSubmatch(out, -1)
	if len(words) == 0 || len(encodings) != len(words) {
		t.Fatalf("%d instructions gave %d encodings", len(words), len(encodings))
	}
	for i, word := range words {
		n, _ := strconv.ParseUint(word[1], 16, 32)
		b := binary.LittleEndian.AppendUint32(nil, uint32(n))
		if got := fmt.Sprintf("0x%02x,0x%02x,0x%02x,0x%02x", b[0], b[1], b[2], b[3]); got != encodings[i][1] {
			t.Fatalf("%s is encoded as %s, and LLVM gives %s", word[2], got, encodings[i][1])
		}
	}
}
