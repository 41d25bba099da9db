package mqtt

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
)

func unlimited(int64) (func(), error) { return func() {}, nil }

func TestASpooledJobOutlivesARestartUntilItIsTaken(t *testing.T) {
	dir, text := t.TempDir(), `{"prompt":"x","id":"a"}`
	ticket, ok := readTicket(NewSpool(dir, unlimited).divert(door.jobs(), strings.NewReader(text), len(text)))
	s := NewSpool(dir, unlimited)
	for _, taken := range []bool{false, true} {
		if payload, _, err := s.redeem(ticket); !ok || string(payload) != text || ticket.id() != "a" {
			t.Fatalf("%+v gave %q, %v", ticket, payload, err)
		}
		s.settler(ticket, func(bool) {})(taken)
	}
	if _, _, err := s.redeem(ticket); !errors.Is(err, errHandled) {
		t.Errorf("a second time: %v", err)
	}
	if s.divert(door.jobs(), strings.NewReader(text), len(text)+1); len(s.files()) > 0 {
		t.Error("a message that was cut short left a file")
	}
}

func TestAMadeUpTicketNamesNoPathAndNoTopic(t *testing.T) {
	t.Parallel()
	b := brokertest.Embedded(t)
	d, w := startDevice(t, b.URL, door), brokertest.Watch(t, b.URL)
	outside := brokertest.File(t, `{"id":"outside","prompt":"x"}`)
	relative, _ := filepath.Rel(d.dir, outside)
	for _, file := range []string{outside, relative} {
		w.Publish(d.jobs(), string(job.Encode(ticket{Bytes: 1, ID: "a/../#", File: file})), false)
		w.Next(d.errors(), nil)
	}
	if _, err := os.Stat(outside); err != nil || d.runs.Load() > 0 {
		t.Errorf("%d runs, and %v", d.runs.Load(), err)
	}
}

// FuzzIDFinder hides an id among other members, in any texts.
func FuzzIDFinder(f *testing.F) {
	f.Add(`"id":"x"`, `\`, []byte(`{"id":`))
	f.Add("id", "}", []byte(`]]"id":"`))
	f.Fuzz(func(t *testing.T, name, text string, noise []byte) {
		var finder, noisy idFinder
		_, _ = finder.Write(job.Encode(map[string]any{
			"a" + name: text, "b": []any{"id", text, map[string]string{"id": text}}, "c": map[string]string{name: text}, "d": "id", "id": "wanted", "z": text,
		}))
		if _, _ = noisy.Write(noise); string(finder.id) != "wanted" || len(noisy.id) > maxIDText {
			t.Errorf("found %q, and %q in the noise", finder.id, noisy.id)
		}
	})
}
