package main

import (
	"net"
	"os/exec"
	"strings"
	"testing"

	"github.com/pipit/pipit/hal/testenv"
)

func TestTheExamplePublishers(t *testing.T) {
	for script, needs := range map[string][]string{"publish.sh": {"mosquitto_rr", "jq"}, "publish.py": {"python3"}} {
		t.Run(script, func(t *testing.T) {
			u := newUser(t)
			for _, program := range needs {
				testenv.Program(t, program)
			}
			if script == "publish.py" && exec.Command("python3", "-c", "import paho.mqtt.enums").Run() != nil {
				testenv.Program(t, "paho-mqtt 2 for python3") // skips or fails, as for any missing tool
			}
			_, e := u.serve()
			host, port, _ := net.SplitHostPort(strings.TrimPrefix(e.Broker, "tcp://"))
			const prompt = `a "b" \ $c`
			args := map[string][]string{"publish.sh": {"door", prompt, "-h", host, "-p", port}, "publish.py": {"door", prompt, host, port}}[script]
			if out, err := exec.Command("../../../examples/"+script, args...).CombinedOutput(); err == nil || !strings.Contains(string(out), "model") {
				t.Errorf("without a model: %v: %s", err, out)
			}
			want := u.withModel().ok("run", "--model", "tiny", "--max-tokens", "64", prompt)
			if out, err := exec.Command("../../../examples/"+script, args...).CombinedOutput(); err != nil || strings.TrimSpace(string(out)) != strings.TrimSpace(want) {
				t.Errorf("%v: %q, want %q", err, out, want)
			}
		})
	}
}
