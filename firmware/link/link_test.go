package link

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/pipit/pipit/hal/serial"
	"github.com/pipit/pipit/hal/serial/serialtest"
)

func lines(from io.Reader) (all []Line) {
	r := newReader(from)
	for line, err := r.next(); err == nil; line, err = r.next() {
		all = append(all, line)
	}
	return all
}

func TestTheCRCHasItsPublishedCheckValue(t *testing.T) {
	if got := string(Frame{[]byte("123456789"), true}.line()); got != "123456789*29B1" {
		t.Error(got)
	}
	if f, err := Unseal([]byte("123456789*29b1")); err != nil || !f.Sealed {
		t.Error(f, err)
	}
}

func TestNoFlippedBitGivesAnotherJob(t *testing.T) {
	const job = `{"id":"1","prompt":"open 10"}`
	for bit := range 8 * (len(job) + sealBytes) {
		line := Frame{[]byte(job), true}.line()
		line[bit/8] ^= 1 << (bit % 8)
		if f, err := FindJob(line); err == nil && json.Valid(f.Text) && string(f.Text) != job {
			t.Errorf("%q passes", line)
		}
	}
}

func TestJobsAreFoundInNoise(t *testing.T) {
	const job = `{"a":"} \" {\\","b":{"c":1}}`
	for line, want := range map[string]string{
		job: job, " " + job + " ": job, "\x00\xff{\"\xf0" + job: job, `{"id":"old","pro` + job: job, "ready:" + job: job,
		"boot" + string(Frame{[]byte(job), true}.line()): job,
		`{"inputs": {"prompt":"x"}`:                      `{"inputs": {"prompt":"x"}`,
		`{'id': 1}`:                                      `{'id': 1}`,
		"rst:0x1 (POWERON_RESET)":                        "", "\xfe{\x80}": "", `mpt":"x"}`: "",
	} {
		if f, err := FindJob([]byte(line)); string(f.Text) != want || err != nil {
			t.Errorf("%q: %q, %v", line, f.Text, err)
		}
	}
}

func TestLongAndJoinedLinesAreMarked(t *testing.T) {
	longest := strings.Repeat("x", MaxLine)
	got := lines(strings.NewReader(longest + "\n" + longest + "y\nnext\n"))
	if len(got) != 3 || got[0].Overlong || !got[1].Overlong || len(got[1].Text) != MaxLine || got[2].Overlong || got[1].Joined {
		t.Errorf("%.40v", got)
	}
	r := newReader(strings.NewReader("5\n"))
	r.opened = time.Now().Add(time.Minute) // so that no pause can close the window
	if line, _ := r.next(); !line.Joined {
		t.Error("the first line is not marked")
	}
}

func FuzzLines(f *testing.F) {
	f.Add([]byte("a\r\nb\rhalf\x18\n\n{\"a\":\"\\\"\"}*12AB\n\xff{}\nno end"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		var want, got []string
		whole := strings.Split(strings.ReplaceAll(string(stream), "\r", "\n"), "\n")
		for _, line := range whole[:len(whole)-1] {
			if line = line[strings.LastIndexByte(line, abandon)+1:]; line != "" {
				want = append(want, line[:min(len(line), MaxLine)])
			}
		}
		for _, line := range lines(iotest.HalfReader(bytes.NewReader(stream))) {
			got = append(got, string(line.Text))
			if job, _ := FindJob(line.Text); !bytes.Contains(line.Text, job.Text) {
				t.Errorf("%q is not in %q", job.Text, line.Text)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q, want %q", got, want)
		}
	})
}

func FuzzFrames(f *testing.F) {
	f.Add([]byte(`{"half":"li`), "a\"}\\\n*0000")
	f.Fuzz(func(t *testing.T, noise []byte, text string) {
		sent := Frame{[]byte(text), true}
		if got, err := Unseal(sent.line()); err != nil || got.Size() != sent.Size() || bytes.ContainsAny(sent.line(), "\r\n\x18") {
			t.Errorf("%q: %v", got.Text, err)
		}
		job, _ := json.Marshal(map[string]any{text: []any{text, map[string]int{text: 1}}})
		if got, err := FindJob(slices.Concat(noise, Frame{job, true}.line())); !continues(noise) && (err != nil || !bytes.Equal(got.Text, job)) {
			t.Errorf("%q: %v", got.Text, err)
		}
	})
}

// served returns an open port, and the lines that it hears. Only "hello" is understood.
func served(t *testing.T, baud int) (*serialtest.Board, *Port, <-chan string) {
	b, heard := serialtest.New(t), make(chan string, 16)
	p := NewPort(serial.Address{Path: b.Path, Baud: baud})
	go p.Serve(t.Context(), slog.New(slog.DiscardHandler), func(*Session) Handler {
		return func(l Line) bool { heard <- string(l.Text); return string(l.Text) == "hello" }
	})
	<-p.Tried()
	return b, p, heard
}

func within(t *testing.T, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}

func TestCommandsWaitForTheBootAndTheirEchoIsDropped(t *testing.T) {
	b, p, heard := served(t, 115200)
	b.Send("boot noise\n")
	if <-heard; p.Send(within(t, 20*time.Millisecond), Frame{Text: []byte("early")}) == nil {
		t.Fatal("a line went to the bootloader")
	}
	b.Send("hello\n")
	if <-heard; p.Send(t.Context(), Frame{Text: []byte("on\noff")}) != nil || b.Line() != "on off" {
		t.Fatal("the line did not arrive")
	}
	b.Send("on off\r\nnext\non off\n")
	if got := <-heard + "," + <-heard; got != "next,on off" {
		t.Error(got)
	}
}

func TestALineWithoutTimeIsNotBegunAndATornOneIsAbandoned(t *testing.T) {
	defer func(limit time.Duration) { stuckAfter = limit }(stuckAfter)
	stuckAfter = 200 * time.Millisecond
	b, p, _ := served(t, 4_000_000)
	b.Send("hello\n")
	long := Frame{Text: bytes.Repeat([]byte("x"), 200_000)} // half a second, and more than a terminal buffers
	if err := p.Send(within(t, 400*time.Millisecond), long); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
	if err := p.Send(t.Context(), long); !errors.Is(err, ErrStuck) {
		t.Fatal(err)
	}
	sent := make(chan error)
	go func() { sent <- p.Send(t.Context(), Frame{Text: []byte("next")}) }()
	if torn, next := b.Line(), b.Line(); !strings.HasSuffix(torn, "x\x18") || next != "next" || <-sent != nil {
		t.Errorf("%.20q, %q", torn, next)
	}
}
