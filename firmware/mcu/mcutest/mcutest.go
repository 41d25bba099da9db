// Package mcutest runs the C library on the host, under sanitizers.
// The C files are in folders of their own, or Go would take them for cgo.
package mcutest

import (
	"encoding/hex"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pipit/pipit/hal/testenv"
)

// Strict are the compiler's flags for the library.
var Strict = []string{"-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"}

// Event is what the library reported.
type Event struct {
	Kind string // chunk, done, failed or command; or found, for a command's member "say"
	Cut  bool
	Text string
}

// Board is the built test/board.c.
type Board struct {
	t    testing.TB
	path string
}

// Build compiles the library in dir, the path of firmware/mcu.
func Build(t testing.TB, dir string) Board {
	b := Board{t, filepath.Join(t.TempDir(), "board")}
	flags := []string{"-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-no-pie",
		"-I", dir + "/src", "-o", b.path, dir + "/src/pipit.c", dir + "/test/board.c"}
	if out, err := exec.Command(testenv.Program(t, "gcc"), append(flags, Strict...)...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return b
}

// Run boots the board on a line, with the arguments that board.c describes.
func (b Board) Run(wire *os.File, args ...string) (events []Event) {
	b.t.Helper()
	cmd := exec.Command(b.path, args...)
	cmd.ExtraFiles, cmd.Stderr, cmd.Env = []*os.File{wire}, os.Stderr, []string{"ASAN_OPTIONS=detect_leaks=0"} // which needs ptrace
	out, err := cmd.Output()
	if err != nil {
		b.t.Fatal(err)
	}
	kinds := []string{"found", "chunk", "done", "failed", "command"}
	for line := range strings.Lines(string(out)) {
		text, _ := hex.DecodeString(strings.TrimSpace(line[4:]))
		events = append(events, Event{kinds[line[0]-'0'], line[2] == '1', string(text)})
	}
	return events
}
