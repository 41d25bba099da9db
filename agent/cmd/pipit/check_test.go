package main

import (
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/mqtt"
)

func (u *user) check(status int, args ...string) checkReport {
	u.Helper()
	r := decoded[checkReport](u, u.start("", append([]string{"check", "--json"}, args...)...).exit(status))
	if r.Fits != (status == 0) || r.Fits != (r.Error == nil) {
		u.Errorf("%s: %s", args, job.Encode(r))
	}
	return r
}

func TestCheck(t *testing.T) {
	u, file := newUser(t), tinyModel(t, 1)
	if r := u.check(0, file); r.Context != 512 || r.RequiredBytes != r.Need.Total() || r.RequiredBytes > r.AvailableBytes {
		t.Errorf("%s", job.Encode(r))
	}
	r := u.check(1, file, "--context", "1000000", "--memory-limit", "100MiB")
	if r.Error.Code != job.InsufficientMemory || r.AvailableBytes != 68<<20 || r.RequiredBytes != r.Error.RequiredBytes || r.Context != 1e6 {
		t.Errorf("%s", job.Encode(r))
	}
	for code, args := range map[job.Code][]string{
		job.UnknownModel:            {"absent"},
		job.InvalidModel:            {brokertest.File(t, "no model")},
		job.InvalidInvocationLimits: {file, "--context", "0"},
		job.InvalidJob:              {file, "--request", brokertest.File(t, `{"op":"unload"}`)},
		job.OrphanedModelCompletion: {file, "--request", utf16File(t, "{\"op\":\"load\",\"model\":\"m\",\r\n\"completion\":{}}\r\n")},
	} {
		if r := u.check(1, args...); r.Error.Code != code || r.AvailableBytes == 0 {
			t.Errorf("%s, want %s", job.Encode(r), code)
		}
	}
	request := brokertest.File(t, `{"op":"","context":9,"max_batch_size":7}`)
	if text := u.ok("check", file, "--request", request, "--context", "99", "--kv-cache", "f16"); !strings.Contains(text, "context 99, batch size 7, f16") {
		t.Errorf("%s", text)
	}
	u.fails(2, "int8", "check", file, "--kv-cache", "q4")
}

func TestCheckForAnotherDeviceIgnoresThisOne(t *testing.T) {
	u, file := newUser(t), tinyModel(t, 1)
	u.env = append(u.env, "PIPIT_MEMORY_LIMIT=1MB")
	if r := u.check(0, file, "--device-memory", "2GiB"); r.AvailableBytes != 1581<<20 {
		t.Errorf("%d MiB", r.AvailableBytes>>20)
	}
	u.check(0, file, "--device-memory", "4TiB", "--context", "4000000")
	u.check(1, file, "--device-memory", "0")
	u.fails(2, "together", "check", file, "--device-memory", "2GiB", "--memory-limit", "1GiB")
}

func TestAPinnedModelReturnsAndTheStateShowsItsMemory(t *testing.T) {
	u := newUser(t).withModel()
	u.env = append(u.env, "PIPIT_KV_CACHE=f16", "PIPIT_MEMORY_LIMIT=128MiB")
	p, e := u.serve()
	old := awaitState(brokertest.Watch(t, e.Broker), func(s mqtt.State) bool { return s.Online })
	want := u.submit(0, `{"op":"load","model":"tiny","context":99,"pin":true}`)[0].Shape
	_, _ = p.Process.Kill(), p.Wait()
	_, e = u.serve()
	s := awaitState(brokertest.Watch(t, e.Broker), func(s mqtt.State) bool { return s.BootID != old.BootID })
	if got := job.Or(s.Models[0].Loaded, job.Shape{}); got != *want || !got.Pinned || got.KVCache != "f16" {
		t.Errorf("%+v, want %+v", got, want)
	}
	if r := u.check(0, "tiny", "--context", "99"); s.Memory.Budget != r.AvailableBytes || s.Memory.Reserved != r.RequiredBytes {
		t.Errorf("%+v, and check gave %s", s.Memory, job.Encode(r))
	}
}
