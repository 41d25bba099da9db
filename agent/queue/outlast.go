package queue

import (
	"context"
	"maps"
	"slices"
)

// Outlast returns once the jobs that are unfinished now have left the queue.
// They leave it too when it closes, so check that with Exclusive afterwards.
func (q *Queue) Outlast(ctx context.Context) error {
	q.mu.Lock()
	unfinished := slices.AppendSeq(slices.Concat(q.line.waiting, q.line.running), maps.Values(q.entries))
	gone := make([]chan struct{}, len(unfinished)) // and not the entries, which hold the jobs
	for i, e := range unfinished {
		gone[i] = e.gone
	}
	q.mu.Unlock()
	for _, left := range gone {
		select {
		case <-left:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
