package load

import (
	"cmp"
	"slices"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/checkpoint"
)

func checkShards(o job.LoadOptions) error {
	if n := job.Or(o.MaxCachedShards, 1); n < 1 {
		return job.Errorf(job.ZeroCachedShards, `"max_cached_shards" is %d, so no file could be opened; make it positive, or leave it out for %d`,
			n, checkpoint.DefaultOpenFiles)
	}
	return nil
}

// checkLimits reports the default for whichever of the pair is not stated.
func checkLimits(o job.LoadOptions) error {
	batch, length := job.Or(o.MaxBatchSize, defaultSequences), job.Or(o.Context, DefaultContext)
	if p := o.Parallel; p != nil && min(batch, length) > 0 {
		batch, length = job.Or(p.MaxBatchSize, batch), job.Or(p.MaxSequenceLength, length)
	}
	if min(batch, length) > 0 {
		return nil
	}
	return invalidLimits(int(batch), int(length), "both must be positive")
}

func invalidLimits(batch, length int, rule string) error {
	e := job.Errorf(job.InvalidInvocationLimits, "the batch size is %d and the sequence length is %d; %s", batch, length, rule)
	e.MaxBatchSize, e.MaxSequenceLength = &batch, &length
	return e
}

func checkTopology(o job.LoadOptions) error {
	if o.Parallel == nil {
		return nil
	}
	if distinctDevices(o.Parallel) < 2 {
		return job.Errorf(job.ReplicatedParallelTopology,
			`"parallel" needs two or more different "devices"; name more, or leave it out to load on this device`)
	}
	return nil
}

func distinctDevices(p *job.Parallel) int {
	return len(slices.Compact(slices.Sorted(slices.Values(p.Devices))))
}

func checkPolicyPlace(o job.LoadOptions) error {
	switch {
	case o.Completion == nil:
		return nil
	case o.Parallel != nil:
		return job.Errorf(job.ConflictingCompletionPolicy, `"parallel" has its own "completion"; move the top-level one into it`)
	}
	return job.Errorf(job.OrphanedModelCompletion,
		`"completion" is the deadline for an exchange between devices, and a local load has none; leave it out, or put it in "parallel"`)
}

func checkPolicy(o job.LoadOptions) error {
	switch p := job.Or(o.Parallel, job.Parallel{}).Completion; {
	case p == nil:
	case p.DeadlineMS < 1:
		return job.Errorf(job.Completion, `"deadline_ms" must be at least 1, not %v`, p.DeadlineMS)
	case !slices.Contains([]string{"cancel", "quarantine"}, cmp.Or(p.OnTimeout, "cancel")):
		return job.Errorf(job.Completion, `"on_timeout" must be cancel or quarantine, not %.40q`, p.OnTimeout)
	}
	return nil
}

// checkBuilt refuses a valid request for what this version cannot run.
func checkBuilt(o job.LoadOptions) error {
	if p := o.Parallel; p != nil {
		if distinctDevices(p) < len(p.Devices) {
			return job.Errorf(job.InvalidJob, `"devices" names a device twice; name each once`)
		}
		return job.Errorf(job.UnsupportedFeature, `this version of pipit runs a model on one device only; leave out "parallel"`)
	}
	return nil
}
