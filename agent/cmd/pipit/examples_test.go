package main

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/hal/testenv"
	"github.com/pipit/pipit/quant/media/audiotest"
)

// example runs one's script on a file, with the command on the PATH.
func (u *user) example(name, file string) job.Result {
	bin := u.TempDir()
	if err := os.Symlink(cmp.Or(*builtCommand, surely(os.Executable())), filepath.Join(bin, "pipit")); err != nil {
		u.Fatal(err)
	}
	script, stderr := exec.Command(filepath.Join("../../../examples", name, "run.sh"), file), &strings.Builder{}
	script.Env, script.Stderr = slices.Concat(u.env, []string{"PATH=" + bin + ":" + os.Getenv("PATH")}), stderr
	out, err := script.Output()
	if err != nil {
		u.Fatalf("%v\n%s\n%s", err, out, stderr)
	}
	return decoded[job.Result](u, string(out))
}

func TestTheExamplesOfEnsembles(t *testing.T) {
	u := newUser(t)
	for name, model := range map[string]string{"whisper": "whisper-base", "vit": published["classify"], "chat": "SmolLM2-360M-Instruct"} {
		u.ok("model", "add", name, testenv.Downloaded(t, model))
	}
	u.serve()
	for said, want := range map[string]string{
		"Turn on the light in the kitchen.":   `{"action":"on","device":"light","room":"kitchen"}`,
		"Turn off the heater in the kitchen.": `{"action":"off","device":"heater","room":"kitchen"}`,
	} {
		if r := u.example("voice", brokertest.File(t, string(audiotest.Say(t, said)))); string(r.Outputs["command"]) != want ||
			audiotest.WordErrors(said, r.Text) > 0.15 {
			t.Errorf("%s: %s", said, job.Encode(r))
		}
	}
	if r := u.example("voice", brokertest.File(t, string(audiotest.WAV(audiotest.Rate, audiotest.Noise(2, 0))))); string(r.Outputs["command"]) != `{"action":"none"}` {
		t.Errorf("silence: %s", job.Encode(r))
	}
	r := u.example("photo", portraitPath(t))
	alert := regexp.MustCompile(`^"Alert: [^\\]*uniform[^\\]*front door\."$`)
	if t.Logf("%s", job.Encode(r)); string(r.Outputs["label"]) != `"military uniform"` || !alert.Match(r.Outputs["alert"]) {
		t.Fail()
	}
}
