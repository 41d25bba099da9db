package mqtt

import (
	"context"
	"strings"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/store"
)

// Every copy of a result is the same, whatever the broker's limit is or becomes.
// So a failure replaces a result only on disk, and only before a copy can have gone
// out. After that, a copy that the broker does not carry is refused.

// settle returns the messages of results, once the journal has all that publishing them commits to.
// If it cannot be written, they go as they are: delivery must not stop on a full disk.
func (s *sender) settle(ctx context.Context, c *broker.Conn, results []store.Outgoing) ([]broker.Message, error) {
	messages := make([]broker.Message, len(results))
	var offers []<-chan error
	for i, r := range results {
		messages[i] = broker.Message{Topic: s.o.Topics.via(r.Pool).job(r.ID, resultLeaf), Payload: r.Result}
		if r.Offered || sizeOf(messages[i]) <= safeBytes {
			continue
		}
		switch ok, err := s.prober.carries(ctx, c, sizeOf(messages[i])); {
		case err != nil:
			return nil, err
		case ok:
			offers = append(offers, s.o.Journal.Offer(r.Seq))
		default:
			messages[i].Payload = s.replace(r)
		}
	}
	for _, written := range offers {
		if err := <-written; err != nil { // a full disk must not hold results back
			s.o.Log.Warn("cannot record that a large result went out", "error", err)
		}
	}
	return messages, nil
}

func sizeOf(m broker.Message) int { return len(m.Topic) + len(m.Payload) }

// replace makes a failure the job's result, and returns what is stored.
func (s *sender) replace(r store.Outgoing) []byte {
	s.o.Log.Warn("a result is over the broker's limit, so its job fails", "id", r.ID, "bytes", len(r.Result))
	failure := job.Encode(job.Result{}.Ended(r.ID, job.Errorf(job.TooLarge, `the result takes %d bytes, which the broker does not carry; `+
		`lower "max_tokens" or "logprobs", or raise the broker's limit, and send the job with a new id`, len(r.Result))))
	if <-s.o.Journal.Replace(r.Seq, failure) != nil {
		return r.Result
	}
	return failure
}

// refusedCopy stands in for a message that the broker does not carry, if that is a result.
func refusedCopy(m broker.Message) (refusal broker.Message, isResult bool) {
	rest, isResult := strings.CutSuffix(m.Topic, "/"+resultLeaf)
	err := job.Errorf(job.TooLarge, "the stored result takes %d bytes, which the broker does not carry now; "+
		"raise its limit and send this job again", len(m.Payload))
	m.Payload = job.Encode(job.Refusal(rest[strings.LastIndex(rest, "/")+1:], err))
	return m, isResult
}
