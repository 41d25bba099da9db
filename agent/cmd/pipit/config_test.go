package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/pipit/pipit/agent/broker/brokertest"
)

func TestAWrongSettingIsNamedWithItsLine(t *testing.T) {
	u := newUser(t)
	for text, mention := range map[string]string{
		"# thread = 1\r\n\r\ndevice = '''\nthread = 2'''\r\nthread = 3\r\nbrokr = 1": `line 5: unknown setting "thread"; the nearest known one is "threads"`,
		"Memory_Limit = '1GB'":         `line 1: unknown setting "Memory_Limit"; the nearest known one is "memory_limit"`,
		"\n\nmemory_limit = 'plenty'":  "line 3: --memory-limit",
		"\nkv_cache = 'f32'":           "line 2: --kv-cache",
		"device = 'a'\n[serve]\nx = 1": "line 2: settings have no sections",
		"\ndevice = 'front door'":      "line 2: --device",
		"threads = 1.5":                `line 1: "threads" must be`,
		"# 81 \xb0C":                   "save it as UTF-8",
	} {
		u.fails(2, mention, "info", "--config", brokertest.File(t, text))
	}
}

func TestThePackagedConfigShowsEverySetting(t *testing.T) {
	text, err := os.ReadFile("../../../firmware/system/config.toml")
	if err != nil {
		t.Fatal(err)
	}
	model := newParser(&commandLine{}, &settings{}).Model
	uncommented := regexp.MustCompile(`(?m)^#([a-z\[])`).ReplaceAll(text, []byte("$1"))
	file, err := readConfig(brokertest.File(t, string(uncommented)), settingNames(model))
	if err != nil {
		t.Fatal(err)
	}
	_ = kong.Visit(model, func(node kong.Visitable, next kong.Next) error {
		if flag, ok := node.(*kong.Flag); ok && flag.Tag.Has("setting") {
			if shown := file.values[flag.Name]; shown == "" || (flag.HasDefault && shown != flag.Default) {
				t.Errorf("the file shows %s as %q, and its default is %q", keyName(flag.Name), shown, flag.Default)
			}
		}
		return next(nil)
	})
}

func TestCommandsUseTheServicesSettingsOnlyForItsFolder(t *testing.T) {
	u, shared := newUser(t), t.TempDir()
	u.env = append(u.env, "PIPIT_THREADS=", "SERVICE_CONFIG="+brokertest.File(t, "device = 'door'\nthreads = 5\ndata = '"+shared+"'"))
	own := filepath.Join(u.home, ".config/pipit/config.toml")
	if _ = os.MkdirAll(filepath.Dir(own), 0o700); os.WriteFile(own, []byte("threads = 3"), 0o600) != nil {
		t.Fatal("cannot write the file")
	}
	for args, served := range map[string]bool{"": true, "--data " + shared + "/": true, "--data elsewhere": false, "--config " + own: false} {
		got := decoded[info](t, u.ok(slices.Concat([]string{"info", "--json"}, strings.Fields(args))...))
		if got.Threads != 3 || (got.Device == "door") != served || (filepath.Clean(got.Data) == shared) != served {
			t.Errorf("with %q: %d threads, device %s, data in %s", args, got.Threads, got.Device, got.Data)
		}
	}
}
