package queue

import "github.com/pipit/pipit/agent/job"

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
