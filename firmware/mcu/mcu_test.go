package mcu_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pipit/pipit/firmware/link"
	"github.com/pipit/pipit/firmware/mcu/mcutest"
	"github.com/pipit/pipit/hal/testenv"
)

// sealed is a third implementation of the CRC, by long division.
func sealed(text string) string {
	crc := 0xFFFF
	for bit := range 8 * len(text) {
		if crc = crc<<1 ^ int(text[bit/8]>>(7-bit%8)&1)<<16; crc>>16 != 0 {
			crc ^= 0x11021
		}
	}
	return fmt.Sprintf("%s*%04X\n", text, crc)
}

// converse gives the board's job to agent, and sends back what that returns.
func converse(t *testing.T, b mcutest.Board, agent func(job map[string]any) string, args ...string) []mcutest.Event {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	near, far := os.NewFile(uintptr(fds[0]), ""), os.NewFile(uintptr(fds[1]), "")
	defer func() { _ = far.Close() }()
	go func() {
		defer func() { _ = near.Close() }()
		var job map[string]any
		line, _ := bufio.NewReader(near).ReadString('\n')
		if f, err := link.FindJob([]byte(strings.TrimSpace(line))); err != nil || !f.Sealed || json.Unmarshal(f.Text, &job) != nil {
			t.Errorf("%q: %v", line, err)
		}
		_, _ = near.WriteString(agent(job))
	}()
	return b.Run(far, args...)
}

func TestOnTheHost(t *testing.T) {
	t.Parallel()
	b := mcutest.Build(t, ".")
	for name, test := range map[string]func(*testing.T, mcutest.Board){"escapes": escapes, "replies": replies, "late": late, "garbage": garbage} {
		t.Run(name, func(t *testing.T) { test(t, b) })
	}
}

func escapes(t *testing.T, b mcutest.Board) {
	text := "é\u2028😀"
	for c := range 127 {
		text += string(rune(c + 1))
	}
	got := converse(t, b, func(job map[string]any) string {
		if job["prompt"] != text || job["n"] != -2147483648.0 || job["zero"] != 0.0 || job["max_reply"] != 600.0 || fmt.Sprint(job["list"]) != "[1 2]" {
			t.Error(job)
		}
		quoted, _ := json.Marshal(text + "\x00")
		return sealed(fmt.Sprintf(`{"id":%q,"status":"done","text":%s}`, job["id"], quoted))
	}, "600", "text", "prompt", text, "number", "n", "-2147483648", "number", "zero", "0", "json", "list", "[1,\n2]")
	if !slices.Equal(got, []mcutest.Event{{Kind: "done", Text: text + "\x00"}}) {
		t.Errorf("%+v", got)
	}
}

func replies(t *testing.T, b mcutest.Board) {
	const done = `{"id":"ID","status":"done","text":"a"}`
	for _, c := range []struct{ lines, want string }{
		{`{"id":"ID","seq":0,"text":"a"}|{"id":"ID","status":"done","chunks":1,"cut":true}`, "[{chunk false a} {done true }]"},
		{`{"id":"ID","seq":1,"text":"a"}|` + done, "[{failed false lost_chunk}]"},
		{`{"id":"ID","status":"done","text":"a","chunks":1}`, "[{failed false lost_chunk}]"},
		{`{"id":"","status":"failed","error":{"code":"bad_crc"}}`, "[{failed false bad_crc}]"},
		{`{"id":"ID","status":"cancelled"}`, "[{failed false cancelled}]"},
		{`{"id":"ID0","status":"done","text":"b"}|` + done + "|" + done, "[{done false a}]"},
		{`{"id":"ID","status":"done","text":"` + strings.Repeat("b", 200) + `"}|` + done, "[{done false a}]"},
		{`{"id":"ID","status":"done","x":{"text":"b","cut":true},"text":"\"cut\":true"}`, `[{done false "cut":true}]`},
		{`{"say": "\ud83d\ude00\ud83d"}`, "[{command false {\"say\": \"\\ud83d\\ude00\\ud83d\"}} {found false 😀\ufffd}]"},
	} {
		got := converse(t, b, func(job map[string]any) string {
			own := strings.NewReplacer("ID", fmt.Sprint(job["id"]))
			out := "boot\xff\r\n" + own.Replace(done) + "\n" + own.Replace(done) + "*0000\nhalf\x18\n"
			for line := range strings.SplitSeq(own.Replace(c.lines), "|") {
				out += sealed(line)
			}
			return out
		}, "104", "listen")
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s: %v", c.lines, got)
		}
	}
}

// After a reset the count starts over, and the reply to the job before it arrives.
func late(t *testing.T, b mcutest.Board) {
	replies := make(chan string, 1)
	reply := func(job map[string]any) string {
		return sealed(fmt.Sprintf(`{"id":%q,"status":"done","text":%q}`, job["id"], job["prompt"]))
	}
	converse(t, b, func(job map[string]any) string { replies <- reply(job); return "" }, "128", "text", "prompt", "old")
	got := converse(t, b, func(job map[string]any) string { return <-replies + reply(job) }, "128", "text", "prompt", "new")
	if fmt.Sprint(got) != "[{done false new}]" {
		t.Error(got)
	}
}

// Broken JSON with a valid CRC gets furthest. The sanitizers judge it.
func garbage(t *testing.T, b mcutest.Board) {
	pieces := strings.Fields(`{ } [ ] " \ : , \u d83d \udc00 12 "text": "say": "seq": "error": "code": "cut": é`)
	random := rand.New(rand.NewPCG(1, 2))
	got := converse(t, b, func(map[string]any) string {
		var out strings.Builder
		for range 5000 {
			line := []string{"", `{"say":"`, `{"id":"","seq":`}[random.IntN(3)]
			for range random.IntN(40) {
				line += pieces[random.IntN(len(pieces))]
			}
			out.WriteString(sealed(line))
		}
		return out.String()
	}, "104", "listen")
	if len(got) < 1000 {
		t.Errorf("only %d lines were read", len(got))
	}
}

// TestAVR builds the sketch for an Uno, from Debian's packages. -v shows the sizes.
func TestAVR(t *testing.T) {
	t.Parallel()
	const arduino = "/usr/share/arduino/hardware/arduino/avr"
	gcc, dir, core := testenv.Program(t, "avr-gcc"), t.TempDir(), arduino+"/cores/arduino/"
	compile := func(args ...string) {
		// Debian's float.h gives C++ no DECIMAL_DIG, which the core's String uses.
		flags := []string{"-mmcu=atmega328p", "-Os", "-ffunction-sections", "-fdata-sections", "-DF_CPU=16000000L", "-DARDUINO=10807", "-DDECIMAL_DIG=__DECIMAL_DIG__",
			"-Isrc", "-I" + core, "-I" + arduino + "/variants/standard"}
		run(t, gcc, append(flags, args...)...)
	}
	library, sketch := filepath.Join(dir, "pipit.o"), filepath.Join(dir, "sketch.elf")
	compile(append([]string{"-c", "-fno-common", "-o", library, "src/pipit.c"}, mcutest.Strict...)...)
	args := []string{"-o", sketch, "-Wl,--gc-sections", "-std=gnu++11", "-fno-exceptions", "-fno-threadsafe-statics", library}
	for _, file := range strings.Fields("main.cpp HardwareSerial.cpp HardwareSerial0.cpp Print.cpp abi.cpp hooks.c wiring.c wiring_analog.c wiring_digital.c") {
		args = append(args, "-x", map[string]string{".c": "c", ".cpp": "c++"}[filepath.Ext(file)], core+file)
	}
	compile(append(args, "-x", "c++", "examples/Thermostat/Thermostat.ino")...)
	if needs := run(t, "avr-nm", "-u", library); strings.Contains(needs, "alloc") {
		t.Errorf("the library allocates:\n%s", needs)
	}
	for file, limit := range map[string]int{library: 4 << 10, sketch: 8 << 10} {
		var text, data, bss int
		_, sizes, _ := strings.Cut(run(t, "avr-size", file), "\n")
		if _, err := fmt.Sscan(sizes, &text, &data, &bss); err != nil || text+data > limit || data+bss > 1<<10 {
			t.Errorf("over %d bytes of flash or 1 KiB of RAM: %s %v", limit, sizes, err)
		}
		t.Logf("%s: %d bytes of flash, %d of RAM", filepath.Base(file), text+data, data+bss)
	}
}

func run(t *testing.T, program string, args ...string) string {
	out, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
	return string(out)
}
