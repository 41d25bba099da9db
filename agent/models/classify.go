package models

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/decode"
	"github.com/pipit/pipit/quant/model"
)

const (
	defaultLabels = 5
	bytesPerLabel = 512 // a logit, a struct, and its JSON through to the broker
)

func (w *work) classify(ctx context.Context) error {
	pic, err := w.pictureToClassify()
	if err != nil {
		return err
	}
	return w.encoding(ctx, pic.bytes()+bytesPerLabel*int64(len(w.Classes.Labels)), func() error {
		var logits []float32
		err := pic.show(ctx, func(pixels []float32) error {
			return using(ctx, w.Classifier, func(c *model.ImageClassifier) (err error) {
				logits, err = c.Classify(ctx, pixels)
				return err
			})
		})
		if err != nil {
			return err
		}
		labels := bestLabels(w.Classes.Labels, logits, cmp.Or(int(w.request.TopK), defaultLabels))
		w.result.Answer = &job.Answer{Text: labels[0].Label, FinishReason: decode.FinishStop, Labels: labels, Usage: job.Usage{PromptTokens: w.plan.Context}}
		w.emit(job.Event{Kind: job.Text, Text: labels[0].Label})
		return nil
	})
}

func (w *work) pictureToClassify() (picture, error) {
	parts := slices.Collect(partsOf(w.request))
	switch r := w.request; {
	case len(parts) == 0:
		return picture{}, job.Errorf(job.InvalidJob, `a classifier needs an image in "parts"`)
	case r.Constrained() || r.Logprobs != nil:
		return picture{}, job.Errorf(job.InvalidJob, `a classifier answers with its own labels; leave out "constraint", "tools" and "logprobs"`)
	case len(parts) > 1:
		return picture{}, parts[1].invalid("a classifier takes one image; send a job for each")
	case parts[0].Kind == job.Embeddings:
		return picture{}, parts[0].invalid("a classifier has no decoder to take embeddings; send a file or a tensor")
	}
	pic, err := newPicture(parts[0], processorOf(w.Classes.Image, 0))
	if err == nil && (pic.squares > 1 || pic.Grid != nil) {
		err = pic.invalid("a classifier takes one image, and no tiles; send a job for each")
	}
	return pic, err
}

// bestLabels gives the count likeliest their share of the softmax.
func bestLabels(names []string, logits []float32, count int) []job.Label {
	labels, most, sum := make([]job.Label, len(names)), slices.Max(logits), 0.0
	for i, name := range names {
		labels[i] = job.Label{Label: name, Score: math.Exp(float64(logits[i] - most))}
		sum += labels[i].Score
	}
	slices.SortStableFunc(labels, func(a, b job.Label) int { return cmp.Compare(b.Score, a.Score) })
	labels = slices.Clone(labels[:min(count, len(labels))])
	for i := range labels {
		labels[i].Score = rounded(labels[i].Score / sum)
	}
	return labels
}
