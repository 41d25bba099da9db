package queue

import (
	"encoding/json"

	"github.com/pipit/pipit/agent/job"
)

// fit encodes a result, or a failure in its place if the broker would not carry it.
func (q *Queue) fit(result job.Result) (job.Result, []byte) {
	encoded := job.Encode(result)
	if len(encoded) <= q.o.MaxResult {
		return result, encoded
	}
	err := job.Errorf(job.TooLarge, `the result takes %d bytes, over the limit of %d; lower "max_tokens" or "logprobs", or raise --max-result`,
		len(encoded), q.o.MaxResult)
	err.LimitBytes = q.o.MaxResult
	result = job.Result{Model: result.Model, Timings: result.Timings}.Ended(result.ID, err)
	return result, job.Encode(result)
}

// fitStored is fit for a result from the journal, which may date from a higher limit.
func (q *Queue) fitStored(stored []byte) (result job.Result, encoded []byte, err error) {
	if err = json.Unmarshal(stored, &result); err == nil {
		result, encoded = q.fit(result)
	}
	return result, encoded, err
}

// fitOutbox applies the limit to results from before a restart. A broker may
// hang up on one that is too large, which then holds back all those after it.
func (q *Queue) fitOutbox() error {
	for seq := int64(0); ; {
		waiting, err := q.o.Journal.Outbox(seq)
		if len(waiting) == 0 {
			return err
		}
		for _, w := range waiting {
			if seq = w.Seq; len(w.Result) <= q.o.MaxResult {
				continue
			}
			_, encoded, err := q.fitStored(w.Result)
			if err == nil {
				err = <-q.o.Journal.Revise(seq, encoded)
			}
			if err != nil {
				return err
			}
		}
	}
}
