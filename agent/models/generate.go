package models

import (
	"context"
	"errors"
	"strings"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/reply"
	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/quant/decode"
	"github.com/pipit/pipit/quant/sample"
)

const (
	defaultMaxTokens = 512
	leastLogprob     = -9999 // stands for -Inf, which JSON lacks

	// A chunk through a broker costs about 1% of the time that it takes to read chunkBytes of weights.
	// Small models therefore send several tokens in each. The size of a file, unlike a clock, is the same on a rerun.
	chunkBytes, maxChunkTokens = 1 << 30, 8
)

func (w *work) generate(ctx context.Context) error {
	s, err := w.newScript()
	if err != nil {
		return err
	}
	err = w.within(ctx, w.scriptBytes(s), func() error { return w.follow(ctx, s, constrain.ModestBudget()) })
	if _, ok := errors.AsType[overBudget](err); ok {
		err = w.within(ctx, w.scriptBytes(s)+constrain.CompileFootprint, func() error { return w.follow(ctx, s, constrain.FullBudget()) })
	}
	return err
}

// overBudget is the error of a constraint that may yet compile with more memory.
type overBudget struct{ error }

func (e overBudget) Unwrap() error { return e.error }

func (w *work) follow(ctx context.Context, s script, budget constrain.Budget) error {
	tokens, inserts, err := w.encode(s)
	if err != nil {
		return err
	}
	d := decodeRequest(w.request, tokens)
	if !w.request.Transient {
		d.ChunkTokens = int(min(chunkBytes/w.manifest.Size, maxChunkTokens))
	}
	if err := w.models.checkPressure(w.instance, len(tokens)+min(d.MaxTokens, w.plan.Context)); err != nil {
		return err
	}
	plan := w.replies().Plan(w.request, tokens)
	switch d.Constraint, err = plan.Constraint(budget); {
	case errors.Is(err, job.TooLarge):
		return overBudget{err}
	case err != nil:
		return err
	}
	return w.answer(ctx, plan, d, inserts)
}

// checkConstraint keeps a faulty constraint from loading a model, and evicting others for it.
// It leaves the job to find the fault if there is no memory for the check just now.
func (m *Models) checkConstraint(r job.Request, ref string) error {
	if !r.Constrained() || m.Shape(ref) != nil {
		return nil
	}
	c := cost{running: constraintCost(r, r.Size())}
	if freed, err := m.tryWork(c); freed == nil && err == nil {
		defer m.endWork(c)
		if err := reply.Check(r, constrain.ModestBudget()); !errors.Is(err, job.TooLarge) {
			return err
		}
	}
	return nil
}

// answer adds the answer to the result, or as much of it as there is.
func (w *work) answer(ctx context.Context, plan *reply.Plan, d decode.Request, inserts []insert) (err error) {
	if d.Embeddings, err = w.embeddingsOf(ctx, inserts); err != nil {
		return err
	}
	d.Shown = plan.Shown()
	reader := plan.Reader(w.emit)
	out, err := w.Engine.Generate(ctx, d, func(chunk string) {
		reader.Read(chunk)
		w.tidy()
	})
	a := &job.Answer{Seed: d.Sampling.Seed, Usage: usage(d.Prompt, out), Logprobs: w.logprobs(out.Logprobs)}
	if err == nil {
		err = conclude(a, reader, out)
	}
	if a.Thinking, a.Text = reader.Released(); err == nil || len(out.Tokens) > 0 {
		w.result.Answer = a
	}
	w.result.Timings.PromptMS += out.PromptTime.Milliseconds()
	w.result.Timings.GenMS = out.GenTime.Milliseconds()
	return explain(err, out)
}

func (in *instance) replies() reply.Model {
	return reply.Model{Tokenizer: in.Tokenizer, Prompts: in.Prompts, Grammars: in.Grammars}
}

func conclude(a *job.Answer, reader *reply.Reader, out decode.Result) (err error) {
	switch a.ToolCalls, err = reader.End(out); {
	case len(a.ToolCalls) > 0:
		a.FinishReason = job.FinishToolCalls
	case err == nil:
		a.FinishReason = out.Finish
	}
	return err
}

func usage(prompt []int32, out decode.Result) job.Usage {
	return job.Usage{
		PromptTokens: len(prompt), CachedTokens: out.CachedTokens, CompletionTokens: len(out.Tokens),
		DraftedTokens: out.Drafted, AcceptedTokens: out.Accepted, ForcedTokens: out.Forced,
	}
}

func decodeRequest(r job.Request, tokens []int32) decode.Request {
	d := decode.Request{
		Prompt: tokens, MaxTokens: int(job.Or(r.MaxTokens, defaultMaxTokens)), Stop: r.Stop, IgnoreEOS: r.IgnoreEOS,
		NoDraft: !job.Or(r.Draft, true),
		Sampling: sample.Params{
			Temperature: r.Temperature, TopK: int(r.TopK), TopP: job.Or(r.TopP, 1), MinP: r.MinP, Seed: job.Or(r.Seed, 0),
			RepeatPenalty: job.Or(r.RepeatPenalty, 1), PresencePenalty: r.PresencePenalty, FrequencyPenalty: r.FrequencyPenalty,
		},
	}
	if d.Sampling.TopP == 0 { // to a user, only the best token; to the sampler, no filter
		d.Sampling.TopK = 1
	}
	if r.Logprobs != nil {
		d.Logprobs = new(int(*r.Logprobs))
	}
	return d
}

func (in *instance) logprobs(tokens []decode.TokenLogprob) []job.TokenLogprob {
	var all []job.TokenLogprob
	for _, t := range tokens {
		entry := in.logprob(t.Token, t.Logprob)
		for _, a := range t.Alternatives {
			entry.Top = append(entry.Top, in.logprob(a.Token, a.Logprob))
		}
		all = append(all, entry)
	}
	return all
}

func (in *instance) logprob(id int32, logprob float64) job.TokenLogprob {
	text := strings.ToValidUTF8(string(in.Tokenizer.Piece(id)), "\uFFFD")
	return job.TokenLogprob{ID: id, Token: text, Logprob: max(logprob, leastLogprob)}
}

func explain(err error, out decode.Result) error {
	if long, ok := errors.AsType[decode.ContextError](err); ok {
		e := job.Errorf(job.ContextExceeded, `the prompt has %d tokens, which leaves no room for an answer in the context of %d; `+
			`shorten it, or load the model with a larger "context"`, long.Prompt, long.Context)
		e.PromptTokens, e.Context = long.Prompt, long.Context
		return e
	}
	switch {
	case errors.Is(err, decode.ErrUnmet):
		return job.Errorf(job.ConstraintUnmet, `the tokens ran out after %d, before the answer or its calls were complete; `+
			`raise "max_tokens" or the model's "context", or bound the lengths in the schema`, len(out.Tokens))
	case errors.Is(err, decode.ErrInvalid):
		return job.Errorf(job.InvalidJob, "%v", err)
	case errors.Is(err, sample.ErrNotFinite):
		return job.Errorf(job.InvalidModel, `%v; check it with "pipit model verify"`, err)
	}
	return reply.Explain(err)
}
