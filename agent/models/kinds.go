package models

import (
	"context"
	"slices"
	"strings"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/store"
)

// A kind is what jobs can ask of one kind of model.
type kind struct {
	op         job.Op
	modalities []string
	does, send string // for the sender of a job that does not suit it
	run        func(*work, context.Context) error
}

var kinds = [...]kind{
	model.Text: {
		job.Generate, []string{job.TextModality},
		"generates text from text", `"prompt", "messages" or "parts"`, (*work).generate,
	},
	model.VisionText: {
		job.Generate, []string{job.TextModality, job.ImageModality, job.VideoModality},
		"generates text from text, images and video", `"prompt", "messages" or "parts"`, (*work).generate,
	},
	model.Embedding: {
		job.Embed, []string{job.TextModality},
		"turns texts into vectors", `"input"`, (*work).embed,
	},
	model.Speech: {
		job.Transcribe, []string{job.AudioModality},
		"transcribes speech", `one audio part in "parts"`, (*work).transcribe,
	},
	model.Classifier: {
		job.Generate, []string{job.ImageModality},
		"classifies images", `one image in "parts", and no text`, (*work).classify,
	},
	model.Drafter: {op: job.Generate}, // suits no job
}

func kindOf(m store.Manifest) *kind { return &kinds[model.KindOf(m.Architecture)] }

// OpOf returns the op that runs a model or an ensemble.
func OpOf(m store.Manifest) job.Op { return kindOf(m).op }

// suits reports why a model cannot take a job's op or modalities. An ensemble checks its own.
func suits(m store.Manifest, r job.Request) error {
	if model.KindOf(m.Architecture) == model.Drafter {
		return load.NotAlone(m.Ref())
	}
	k := kindOf(m)
	if r.Op == job.Load || r.Op == job.Unload || r.Inputs != nil || m.Architecture == store.Ensemble {
		return nil
	}
	hasText := r.Prompt != "" || slices.ContainsFunc(r.Messages, func(m job.Message) bool { return m.Content != "" })
	if r.Op != k.op || hasText && !slices.Contains(k.modalities, job.TextModality) {
		return k.misused(m)
	}
	for p := range partsOf(r) {
		if !slices.Contains(k.modalities, p.Modality) {
			return p.invalid("%s %s, and takes no %s; leave the part out, or name another model", m.Ref(), k.does, p.Modality)
		}
	}
	return nil
}

func (k *kind) misused(m store.Manifest) error {
	return job.Errorf(job.InvalidJob, "%s %s; send it the op %s with %s, or name another model", m.Ref(), k.does, k.op, k.send)
}

// choose returns the model of a job, if it suits the job.
func (m *Models) choose(ctx context.Context, r job.Request) (manifest store.Manifest, err error) {
	if r.Model == "" {
		if r.Model, err = m.only(ctx, r); err != nil {
			return manifest, err
		}
	}
	if manifest, err = m.resolve(ctx, r.Model); err != nil {
		return manifest, err
	}
	return manifest, suits(manifest, r)
}

// only returns the name of the one model that suits a job. If the store has
// no other, it returns one that does not, whose refusal then says why.
func (m *Models) only(ctx context.Context, r job.Request) (string, error) {
	stored, err := m.store.List(ctx)
	if err != nil {
		return "", err
	}
	all, suited := latestNames(stored, r)
	switch {
	case len(suited) == 1:
		return suited[0], nil
	case len(all) == 1:
		return all[0], nil
	case len(all) == 0:
		return "", job.Errorf(job.UnknownModel, "this device has no models; add one with `pipit model add`")
	case len(suited) == 0:
		return "", job.Errorf(job.UnknownModel, "none of this device's models (%.300s) can %s this input; add one with `pipit model add`",
			strings.Join(all, ", "), r.Op)
	}
	return "", job.Errorf(job.UnknownModel, `this device has several models, such as %s and %s; name one in "model"`, suited[0], suited[len(suited)-1])
}

// latestNames lists the stored models, and those whose latest version suits a job.
func latestNames(stored []store.Manifest, r job.Request) (all, suited []string) {
	stored = slices.DeleteFunc(stored, func(m store.Manifest) bool { return m.Withdrawn || m.Architecture == store.Ensemble })
	for i, m := range stored {
		if i+1 < len(stored) && stored[i+1].Name == m.Name {
			continue
		}
		if all = append(all, m.Name); suits(m, r) == nil {
			suited = append(suited, m.Name)
		}
	}
	return all, suited
}
