package serial

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/firmware/link"
	"github.com/pipit/pipit/hal/serial"
	"github.com/pipit/pipit/hal/serial/serialtest"
)

// A parrot answers with the prompt. The prompt "wait" does so only when told, or cancelled.
type parrot struct {
	runs           atomic.Int32
	waiting, ended chan string
	resume         chan struct{}
}

func (*parrot) Reserve(int64, int64) error { return nil }
func (*parrot) Count(int64)                {}

func (p *parrot) Run(ctx context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
	p.runs.Add(1)
	if emit(job.Event{Kind: job.Placed}); r.Prompt == "wait" {
		p.waiting <- r.ID
		select {
		case <-p.resume:
		case <-ctx.Done():
		}
		p.ended <- r.ID
	}
	if r.Prompt == "seed" {
		r.Prompt = fmt.Sprint(*r.Seeded().Seed)
	}
	for _, c := range r.Prompt {
		emit(job.Event{Kind: job.Text, Text: string(c)})
	}
	return job.Result{Answer: &job.Answer{Text: r.Prompt, FinishReason: "stop"}}.Ended(r.ID, ctx.Err()), nil
}

func newAdapter(t *testing.T) (*Adapter, *parrot) {
	t.Parallel()
	p := &parrot{waiting: make(chan string, 64), ended: make(chan string, 64), resume: make(chan struct{})}
	return &Adapter{Runner: p, Memory: p, Log: slog.New(slog.DiscardHandler)}, p
}

func attach(t *testing.T, a *Adapter) *serialtest.Board {
	b := serialtest.New(t)
	go link.NewPort(serial.Address{Path: b.Path, Baud: 115200}).Serve(t.Context(), a.Log, a.Begin)
	return b.Opened()
}

const (
	hello    = `{"id":"1","prompt":"hi"}`
	answered = `{"id":"1","status":"done","text":"hi","finish_reason":"stop","seed":0,` +
		`"usage":{"prompt_tokens":0,"cached_tokens":0,"completion_tokens":0,"drafted_tokens":0,"accepted_tokens":0}}`
	waits = `{"id":"1","prompt":"wait","max_reply":200}` + "\n"
)

func expect(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%.300s lacks %s", got, part)
		}
	}
}

func TestWhatAPortSurvives(t *testing.T) {
	a, _ := newAdapter(t)
	b := attach(t, a)
	for _, sent := range []string{
		hello + "\r\n\r\n", hello + "\r", "ets Jun  8 2016\r\n\x00\xfe{\x80}\n\xff\xf0" + hello + "\n", `{"id":"1","prompt":"ha` + hello + "\n",
		`{"id":"2","pro` + "\x18" + hello + "\n", `mpt":"tail"}` + "\n" + hello + "\n", strings.Repeat("\xff", 2*link.MaxLine) + "\n" + hello + "\n",
		answered + "\n" + answered + "\n" + answered[:30] + "\n" + hello + "\n",
	} {
		if b.Send(sent); b.Line() != answered {
			t.Errorf("%.80q", sent)
		}
	}
	b.Send(hello[:9])
	expect(t, b.Ask(hello[9:]), answered)
	long := strings.Repeat("x", 5000)
	for sent, want := range map[string]string{
		`{"id":"2","prompt":"` + strings.Repeat("x", link.MaxLine) + `"}`: `{"id":"2","status":"failed","accepted":false,"error":{"code":"too_large"`,
		`{"id":"2","promt":"x"}`:                  `nearest known one is \"prompt\"`,
		`{"id":"2","prompt":"x`:                   `invalid_job`,
		`{"id":"2","prompt":"x","max_reply":20}`:  `at least 97`,
		`{"id":"2","prompt":"x","max_reply":"a"}`: `must be a whole number`,
		`{"prompt":"x"}`:                          `{"id":"line-`,
		`{"id":"2","prompt":"x","max_reply":200}`: `{"id":"2","status":"done","text":"x","finish_reason":"stop"}`,
		`{"prompt":"` + long + `"}`:               long,
	} {
		expect(t, b.Ask(sent), want)
	}
}

func TestACRCIsAnsweredInKind(t *testing.T) {
	a, p := newAdapter(t)
	b := attach(t, a)
	// The sums are from Python's binascii.crc_hqx(text, 0xFFFF).
	expect(t, b.Ask(hello+"*9E63"), answered+"*6BD9")
	f, err := link.Unseal([]byte(b.Ask(strings.Replace(hello, "hi", "ho", 1) + "*9E63")))
	if expect(t, string(f.Text), `{"id":"","status":"failed","error":{"code":"bad_crc"`); err != nil || !f.Sealed || p.runs.Load() != 1 {
		t.Error(err, p.runs.Load())
	}
}

func TestAnIDThatComesAgain(t *testing.T) {
	a, p := newAdapter(t)
	b := attach(t, a)
	b.Send(waits)
	<-p.waiting
	expect(t, b.Ask(hello), answered) // another job replaces it
	<-p.ended
	b.Send(waits + waits + waits) // the same one joins it
	expect(t, b.Ask(`{"id":"2","prompt":"hi"}`), `"id":"2"`)
	p.resume <- struct{}{}
	expect(t, b.Line(), `"status":"done","text":"wait"`)
	if expect(t, b.Ask(hello), answered); p.runs.Load() != 5 {
		t.Error(p.runs.Load(), "runs")
	}
}

func TestAnIDDoesNotDecideTheSeed(t *testing.T) {
	a, _ := newAdapter(t)
	b := attach(t, a)
	const unseeded = `{"id":"1","prompt":"seed"}`
	if first := b.Ask(unseeded); b.Ask(unseeded) == first {
		t.Error(first, "came twice")
	}
	expect(t, b.Ask(`{"id":"1","prompt":"seed","seed":7}`), `"text":"7"`)
}

func TestCancelsStayOnTheirPort(t *testing.T) {
	a, p := newAdapter(t)
	b, other := attach(t, a), attach(t, a)
	const cancel = `{"id":"c","op":"cancel","target":"1"}`
	b.Send(waits)
	<-p.waiting
	expect(t, other.Ask(cancel), "unknown_job")
	expect(t, b.Ask(cancel)+b.Line(), `{"id":"1","status":"cancelled"}{"id":"c","status":"done"}`)
}

func TestUnpluggingCancelsAndReplugs(t *testing.T) {
	a, p := newAdapter(t)
	b := attach(t, a)
	b.Send(waits + `{"id":"half`)
	<-p.waiting
	b.Unplug()
	<-p.ended
	expect(t, b.Plug().Opened().Ask(hello), answered)
}

func TestAStuckPortHoldsUpOnlyItself(t *testing.T) {
	a, p := newAdapter(t)
	b, other := attach(t, a), attach(t, a)
	release := b.Stick()
	for i := range maxCalls - 1 {
		b.Send(fmt.Sprintf(`{"id":"a%d","prompt":"hi"}`+"\n", i))
	}
	b.Send(waits + `{"id":"more","prompt":"hi"}` + "\n")
	<-p.waiting // so all before it have run
	expect(t, other.Ask(hello), answered)
	release()
	all := ""
	for range maxCalls {
		all += b.Line()
	}
	expect(t, all, `"id":"a0","status":"done"`, `"id":"a30","status":"done"`)
}

func TestAPortsJobsAreBounded(t *testing.T) {
	a, _ := newAdapter(t)
	b := attach(t, a)
	for i := range maxCalls {
		b.Send(fmt.Sprintf(`{"id":"a%d","prompt":"wait"}`+"\n", i))
	}
	expect(t, b.Ask(hello), "queue_full")
	expect(t, b.Ask(`{"id":"c","op":"cancel","target":"a0"}`), `"cancelled"`)
}

func TestAStreamFitsTheBuffer(t *testing.T) {
	a, _ := newAdapter(t)
	b, text, joined := attach(t, a), strings.Repeat("😀é\"\n", 100), ""
	b.Send(fmt.Sprintf(`{"id":"1","prompt":%q,"stream":true,"max_reply":100}`+"\n", text))
	for seq := 0; ; seq++ {
		var got struct {
			reply
			Seq int
		}
		line := b.Line()
		if err := json.Unmarshal([]byte(line), &got); err != nil || len(line) >= 100 || got.Seq+got.Chunks != seq {
			t.Fatal(line, err)
		}
		if got.Status != "" {
			if joined != text || !got.Cut || got.Status != job.Done {
				t.Errorf("%s after %q", line, joined)
			}
			return
		}
		joined += *got.Text
	}
}

func TestEveryReplyFitsAndSaysWhenItIsCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := form{id: "7", sealed: rapid.Bool().Draw(t, "crc"), whole: rapid.Bool().Draw(t, "whole"), limit: rapid.IntRange(leastLimit+1, 200).Draw(t, "limit")}
		text := rapid.StringN(0, 200, -1).Draw(t, "text")
		read := func(r job.Result) (got reply) {
			if frame := f.result(r); frame.Size() > f.limit || json.Unmarshal(frame.Text, &got) != nil {
				t.Fatalf("%s", frame.Text)
			}
			return got
		}
		if got := read(job.Refusal("7", job.Errorf(job.ConflictingCompletionPolicy, "%s", text))); got.Cut == (got.Error.Message == text) {
			t.Fatalf("%+v", got)
		}
		switch got := read(job.Result{Status: job.Done, Answer: &job.Answer{Text: text, FinishReason: "length"}}); {
		case got.Error != nil && f.whole && got.Error.Code == job.TooLarge && got.Text == nil && len(job.Encode(text)) > f.limit-70:
		case got.Error != nil || !strings.HasPrefix(text, *got.Text) || got.Cut == (*got.Text == text) || got.Cut && f.whole || got.FinishReason != "length":
			t.Fatalf("%s", job.Encode(got))
		}
	})
}
