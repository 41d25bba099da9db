package speech

import (
	"context"
	"math"
	"slices"
	"unicode"
	"unicode/utf8"

	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/quant/decode"
	"github.com/pipit/pipit/quant/media"
)

// window is a stretch of a recording on its way to text. Its times are frames from its own start.
type window struct {
	*Model
	last     bool
	active   activity  // nil if the levels are not known
	faint    bool      // nothing stands out clearly from the noise
	sound    int       // where the padding starts
	encoded  []float32 // borrowed
	language string
	before   []int32 // the end of a sentence that the last window left unfinished

	phrases   []phrase
	open      bool // the tokens stop inside a segment, or at its start
	cutShort  bool // the text ran away, or ran out of room
	generated int  // tokens
}

// phrase is a segment, with its text as the model spaced it.
type phrase struct {
	start, end int
	text       []byte
	ids        []int32
}

// The model's own sign of a window without speech counts when it is unsure of the text too. It can be
// high on a synthetic voice, so it counts alone only where the levels are faint or, as for embeddings, not known.
const (
	surelySilent   = 0.7
	probablySilent = 0.6
	unsure         = -1 // a mean log probability
)

// decode fills in the phrases, and the language if that is not known. A window without speech gets neither.
func (w *window) decode(ctx context.Context) error {
	language, silent, err := w.probe(ctx)
	if err != nil || w.active == nil && silent > surelySilent || w.faint && silent > probablySilent {
		return err
	}
	made, confidence, err := w.write(ctx, w.prompt(language))
	if err == nil && w.cutShort && w.before != nil { // the earlier text may have started the loop
		w.before, w.cutShort = nil, false
		made, confidence, err = w.write(ctx, w.prompt(language))
	}
	if err == nil && (silent <= probablySilent || confidence >= unsure) {
		w.language = language
		w.split(made)
	}
	return err
}

func (w *window) prompt(language string) []int32 {
	prompt := []int32{decode.Embedded}
	if len(w.before) > 0 {
		prompt = append(append(prompt, w.tokens.Previous()), w.before...)
	}
	return append(append(prompt, w.tokens.Start), w.tokens.task(language)...)
}

func (w *window) generate(ctx context.Context, prompt []int32, c constrain.Constraint, most, alternatives int) (decode.Result, error) {
	result, err := w.engine.Generate(ctx, decode.Request{
		Prompt: prompt, Embeddings: w.encoded, MaxTokens: most, Constraint: c, Logprobs: &alternatives,
	}, nil)
	w.generated += len(result.Tokens)
	return result, err
}

// probe reads what the model expects after the start token: a language, or no speech.
func (w *window) probe(ctx context.Context) (language string, silent float64, err error) {
	t := w.tokens
	result, err := w.generate(ctx, []int32{decode.Embedded, t.Start}, oneOf{mask: t.openings}, 1, 2)
	if err != nil {
		return "", 0, err
	}
	language = w.language
	for _, a := range result.Logprobs[0].Alternatives {
		if a.Token == t.NoSpeech() {
			silent = math.Exp(a.Logprob)
		} else if language == "" {
			language = t.Languages[slices.Index(t.LanguageIDs, a.Token)]
		}
	}
	return language, silent, nil
}

// write returns the window's timestamps and text, and their mean log probability.
func (w *window) write(ctx context.Context, prompt []int32) (made []int32, confidence float64, err error) {
	t := w.tokens
	r := &rules{tokens: t, ticks: w.config.Positions, last: w.last, mask: make(constrain.Mask, len(t.text))}
	result, err := w.generate(ctx, prompt, r, w.config.Context-len(prompt), 0) // leaves room for cut
	if err != nil {
		return nil, 0, err
	}
	for _, l := range result.Logprobs {
		confidence += l.Logprob / float64(len(result.Logprobs))
	}
	r.made = slices.DeleteFunc(result.Tokens, t.Ends)
	if repeats := r.runaway(); repeats > 0 || result.Finish == decode.FinishLength {
		r.Undo(repeats)
		err = w.cut(ctx, prompt, r)
	}
	return r.made, confidence, err
}

// cut has the model say when the text so far ends, so that the next window can take up the rest.
// It would answer for the whole loop, so it gets no more than half a second for each token.
func (w *window) cut(ctx context.Context, prompt []int32, r *rules) error {
	if w.cutShort = true; r.tokens.isTime(r.made[len(r.made)-1]) {
		return nil
	}
	clear(r.mask)
	opening, tokens := r.latest()
	r.allowTimes(opening+1, opening+int32(tokens*slack/framesPerTick))
	result, err := w.generate(ctx, append(prompt, r.made...), oneOf{mask: r.mask}, 1, 0)
	r.made = append(r.made, result.Tokens...)
	return err
}

// split makes phrases of tokens. An unfinished one is left to the next window, if that would make progress.
func (w *window) split(made []int32) {
	t := w.tokens
	var p phrase
	for _, id := range made {
		switch {
		case !t.isTime(id):
			p.text, p.ids = append(p.text, t.Piece(id)...), append(p.ids, id)
		case p.text == nil:
			p.start, w.open = t.frame(id), true
		default:
			p.end = t.frame(id)
			w.phrases, p, w.open = append(w.phrases, p), phrase{}, false
		}
	}
	if p.text != nil && (w.last || len(w.phrases) == 0) {
		p.end = w.config.Frames()
		w.phrases = append(w.phrases, p)
	}
}

// slack is how far the model's timestamps may be from the sound.
const slack = media.FramesPerSecond / 2

// heard returns the phrases during which there was something to hear, without long silences at their ends.
func (w *window) heard() (phrases []phrase) {
	if w.active == nil {
		return w.phrases
	}
	for _, p := range w.phrases {
		if start, end, found := w.active.extent(p.start, p.end); found {
			p.end = min(p.end, end+2*slack, w.sound)
			p.start = min(max(p.start, start-2*slack), p.end)
			phrases = append(phrases, p)
		}
	}
	return phrases
}

// unfinished returns the last tokens if they stop within a sentence. Dropped into one with no
// warning, the model is apt to skip ahead. Otherwise earlier text would only spread its mistakes.
func (w *window) unfinished() []int32 {
	if len(w.phrases) == 0 || w.cutShort {
		return nil
	}
	p := w.phrases[len(w.phrases)-1]
	if last, _ := utf8.DecodeLastRune(p.text); unicode.Is(unicode.Sentence_Terminal, last) {
		return nil
	}
	return p.ids[max(0, len(p.ids)-w.config.Context/16):]
}

// advance returns where the next window starts.
func (w *window) advance() int {
	whole := w.config.Frames()
	if len(w.phrases) == 0 || w.active == nil || w.last && !w.cutShort {
		return whole
	}
	end := w.phrases[len(w.phrases)-1].end
	if !w.open && !w.cutShort {
		end = w.active.pauseAfter(end) // what is left of a last word would be taken for another
	}
	return max(end, min(media.FramesPerSecond, whole))
}
