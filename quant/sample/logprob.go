package sample

import "math"

// Logprob is a token with the natural logarithm of its probability.
type Logprob struct {
	Token   int32
	Logprob float64
}

// Logprobs returns token's log probability under the model's own distribution, with no
// temperature, filter or penalty, and appends the n likeliest tokens to dst, best first.
// It needs every logit.
func (s *Sampler) Logprobs(dst []Logprob, logits []float32, token int32, n int) (float64, []Logprob, error) {
	if err := s.scan(logits); err != nil {
		return 0, dst, err
	}
	total, err := s.weigh(1)
	if err != nil {
		return 0, dst, err
	}
	norm := float64(s.peak) + math.Log(total)
	if n > 0 {
		for _, c := range s.rank(n) {
			dst = append(dst, Logprob{c.index, float64(c.logit) - norm})
		}
	}
	return float64(logits[token]) - norm, dst, nil
}
