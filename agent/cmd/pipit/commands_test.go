package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/measure"
	"github.com/pipit/pipit/store"
)

func TestFlagsThenVariablesThenTheFile(t *testing.T) {
	u := newUser(t)
	threads := func(args ...string) int { return decoded[info](t, u.ok(append(args, "info", "--json")...)).Threads }
	dir := filepath.Join(u.home, ".config/pipit")
	if _ = os.MkdirAll(dir, 0o700); os.WriteFile(dir+"/config.toml", []byte("threads = 3\n"), 0o600) != nil {
		t.Fatal("cannot write the file")
	}
	flag, variable := threads("--threads", "5"), threads()
	u.env = append(u.env, "PIPIT_THREADS=")
	if file := threads(); flag != 5 || variable != 1 || file != 3 {
		t.Errorf("flag %d, variable %d, file %d", flag, variable, file)
	}
	u.serve("--config", brokertest.File(t, `broker = "wrong://"`)) // --listen hides it
}

func utf16File(t *testing.T, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + text)) {
		data = append(data, byte(unit), byte(unit>>8))
	}
	return brokertest.File(t, string(data))
}

func TestConfigFiles(t *testing.T) {
	u := newUser(t)
	example, _ := filepath.Abs("../../../examples/config.toml")
	for _, path := range []string{example, brokertest.File(t, "\uFEFFdevice = 'door'\r\n\r\n"), utf16File(t, "device = \"door\"\r\n")} {
		if got := decoded[info](t, u.ok("info", "--json", "--config", path)); got.Device != "door" {
			t.Errorf("%s: device %q", path, got.Device)
		}
	}
	for text, mention := range map[string]string{
		`memory_limt = "1GB"`: `"memory_limit"`, "\ndevice = door": "line 2", "[serve]\ndevice = 'a'": "no sections",
		`memory_limit = "1,5GB"`: "not a size", `memory_limit = "512M"`: "not a size", "memory-limit = 1\nmemory_limit = 2": "twice",
	} {
		u.fails(2, mention, "info", "--config", brokertest.File(t, text))
	}
	u.fails(2, "absent.toml", "info", "--config", "absent.toml")
}

func TestExitStatus(t *testing.T) {
	u := newUser(t)
	u.ok("--help")
	u.fails(2, "expected one of")
	u.fails(2, "--devise", "serve", "--devise", "a")
	u.fails(2, "reserved", "serve", "--listen", "127.0.0.1:0", "--device", "pools")
	u.fails(2, "together", "serve", "--listen", "127.0.0.1:0", "--broker", "wrong://")
	u.fails(1, "mmx", "info", "--kernel", "mmx")
	out := u.fails(1, "unknown model", "model", "show", "--json", "absent")
	if decoded[job.Result](t, out).Error.Code != job.UnknownModel {
		t.Errorf("%s", out)
	}
}

func TestModelCommands(t *testing.T) {
	u := newUser(t).withModel()
	u.ok("model", "verify", "tiny")
	u.ok("model", "export", "tiny", "out.gguf")
	copied := decoded[store.Manifest](t, u.ok("model", "add", "--json", "copy", "out.gguf"))
	if shown := u.ok("model", "show", "tiny@1"); !strings.Contains(shown, copied.Digest) {
		t.Errorf("%s lacks %s", shown, copied.Digest)
	}
	u.ok("model", "rm", "tiny")
	if list := u.ok("model", "list"); strings.Contains(list, "tiny") || !strings.Contains(list, "copy@1") {
		t.Errorf("%s", list)
	}
}

func TestMeasuringCommands(t *testing.T) {
	u, file := newUser(t), tinyModel(t, 1)
	speed := decoded[benchReport](t, u.ok("bench", file, "--json", "--prompt", "8", "--gen", "4", "--streams", "2", "--repeats", "1"))
	if speed.PromptTPS <= 0 || speed.GenTPS <= 0 || speed.ReadGBps <= 0 || speed.Kernel != decoded[info](t, u.ok("info", "--json")).Kernel {
		t.Errorf("%+v", speed)
	}
	u.fails(1, "insufficient_memory", "bench", file, "--memory-limit", "1MB")
	if ids := decoded[[]int](t, u.start("<|im_end|>", "tokenize", file, "--json").exit(0)); len(ids) < 2 {
		t.Errorf("a special token was parsed: %v", ids)
	}
	if out := u.ok("tokenize", file, "--json"); out != "[]\n" {
		t.Errorf("no text gave %q", out)
	}
	text := brokertest.File(t, strings.Repeat("Some words. ", 100))
	if r := decoded[measure.PerplexityResult](t, u.ok("perplexity", file, text, "--json", "--context", "32", "--chunks", "3")); r.Chunks != 3 || r.Perplexity <= 1 {
		t.Errorf("%+v", r)
	}
	if _, err := os.Stat(u.data()); err == nil {
		t.Error("commands on plain files made a data folder")
	}
}

func TestSelftest(t *testing.T) {
	report := decoded[struct {
		OK    bool
		Tiers []tierReport
	}](t, newUser(t).ok("selftest", "--json", "--kernel", "go"))
	if !report.OK || len(report.Tiers) != 1 || report.Tiers[0].Checks == 0 {
		t.Errorf("%+v", report)
	}
}
