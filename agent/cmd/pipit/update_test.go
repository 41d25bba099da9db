package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/agent/update"
	"github.com/pipit/pipit/firmware/ota"
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/model/modeltest"
)

func TestReleaseRolloutRollbackAndRetry(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		o := newOperator(t, s)
		d := o.newDevice().withModel()
		d.serve(o.serveFlags()...)
		o.release(2, tinyModel(t, 2))
		o.rollout(0, "door: active")
		o.serves("door", 2)
		o.release(3, tinyModel(t, 3))
		o.rollout(0, "", "--url", o.web)
		o.serves("door", 3)
		d.holds("tiny@2 tiny@3")
		d.fails(1, "signed releases", "model", "add", "tiny", tinyModel(t, 9))

		o.rollout(1, "older than or a replay", "--version", "2")
		o.says("door", 2, ota.Refused, "replay")
		if e := o.retained("pipit/door/desired")["pipit/door/desired"].Releases["tiny"]; e.Version != 3 {
			t.Errorf("the refused version %d stayed desired", e.Version)
		}
		o.rollout(0, "rolled_back", "--rollback", "--key", "fleet.key")
		o.serves("door", 2)
		o.rollout(1, "--retry")
		o.rollout(0, "", "--retry", "--key", "fleet.key")
		o.serves("door", 3)
		if d.query(`SELECT count(*) FROM finished_jobs`) != "4" {
			t.Error("self-tests reached the journal")
		}
	})
}

func TestWhatADeviceRefuses(t *testing.T) {
	o := newOperator(t, newSite(t, "mosquitto"))
	d := o.newDevice().withModel()
	p, _ := d.serve(o.flags...)
	o.release(2, tinyModel(t, 2))
	o.rollout(1, "updates are off")
	p.signal(syscall.SIGTERM).exit(0)
	d.serve(o.serveFlags("--memory-limit", "200MiB")...)
	awaitState(brokertest.Watch(t, o.url), func(s mqtt.State) bool { return s.Online })

	manifest := filepath.Join(o.dir, "tiny@2.manifest.json")
	text, _ := os.ReadFile(manifest)
	_ = os.WriteFile(manifest, []byte(strings.Replace(string(text), `"context":512`, `"context":513`, 1)), 0o600)
	o.rollout(1, "changed after it was signed")
	o.says("door", 2, ota.Refused, "changed after")

	o.ok("keygen", "--out", "stranger", "--no-password")
	o.release(3, tinyModel(t, 2), "--key", "stranger.key")
	o.rollout(1, "does not trust")
	o.says("door", 3, ota.Refused, "does not trust")

	o.release(4, tinyModel(t, 2), "--request", brokertest.File(t, `{"context": 500000}`))
	o.rollout(1, "MiB is available", "--url", o.web+"/never-asked")

	o.release(5, nanModel(t))
	o.rollout(1, "not finite")
	o.says("door", 5, ota.Failed, "default self-test")

	o.release(6, tinyModel(t, 2), "--tests", brokertest.File(t, `{"job": {"prompt": "x", "max_tokens": 2}, "expect": {"text": "Paris"}}`))
	o.rollout(1, `self-test 1: result.text is`)
	o.serves("door", 1)

	brokertest.Watch(t, o.url).Publish("pipit/door/desired", strings.Repeat("[", 200_000), true)
	o.says("door", 0, ota.Refused, "over the limit")
	o.release(7, tinyModel(t, 2), "--tests", brokertest.File(t, `{"job": {"prompt": "x", "max_tokens": 2, "ignore_eos": true}, "expect": {"finish_reason": "length"}}`))
	o.rollout(0, "")
	o.serves("door", 7)
}

func TestMistakesWithKeysAndReleases(t *testing.T) {
	o := newOperator(t, site{url: "tcp://127.0.0.1:" + brokertest.FreePort(t)})
	model := tinyModel(t, 1)
	o.release(1, model)
	o.release(1, model)
	if info, err := os.Stat(filepath.Join(o.home, "fleet.key")); err != nil || info.Mode().Perm() != 0o600 {
		t.Error(info, err)
	}
	if _, err := os.Stat(o.data()); err == nil {
		t.Error("releasing a file touched the data folder")
	}
	o.fails(1, "never replaced", "keygen", "--out", "fleet", "--no-password")
	o.fails(1, "--no-password", "keygen", "--out", "new")
	o.fails(1, "not a minisign public key", "serve", "--listen", "127.0.0.1:0", "--trust", "fleet.key")
	o.fails(2, "reserved", "serve", "--listen", "127.0.0.1:0", "--group", "groups")
	o.fails(1, "higher --version", o.releaseArgs("tiny", 1, tinyModel(t, 2))...)
	o.fails(2, "invalid model name", o.releaseArgs("../tiny", 1, model)...)
	o.fails(1, "not a minisign secret key", append(o.releaseArgs("tiny", 2, model), "--key", "fleet.pub")...)
	o.fails(1, "self-test 1", append(o.releaseArgs("tiny", 2, model), "--tests", brokertest.File(t, `{"prompt": "x"}`))...)
	o.fails(1, "must be positive", append(o.releaseArgs("tiny", 2, model), "--request", brokertest.File(t, `{"context": 0}`))...)
	o.fails(2, "--device", "rollout", o.dir)
	o.fails(2, "--key", o.rolloutArgs("--rollback")...)
	o.fails(2, "--update-dir", o.rolloutArgs("--url", "file:///media/stick")...)
	o.fails(1, "only [1]", o.rolloutArgs("--version", "7")...)
	o.ok(o.releaseArgs("other", 1, model)...)
	o.fails(2, "other, tiny", o.rolloutArgs()...)
	_ = os.RemoveAll(filepath.Join(o.dir, "chunks"))
	o.fails(1, "not whole", o.rolloutArgs("--name", "tiny")...)
}

func TestNamesShareATopicAndAnAbsentDeviceCatchesUp(t *testing.T) {
	o := newOperator(t, newSite(t, "mosquitto"))
	d, flags := o.newDevice().withModel(), o.serveFlags("--group", "doors")
	p, _ := d.serve(flags...)
	p.signal(syscall.SIGTERM).exit(0)
	o.release(2, tinyModel(t, 2))
	o.ok(o.releaseArgs("other", 1, tinyModel(t, 3))...)
	other := o.start("", o.rolloutArgs("--group", "doors", "--name", "other", "--url", o.web)...)
	if by := o.rollout(0, "door: pending (offline)", "--group", "doors", "--name", "tiny"); len(by[update.Pending]) != 1 {
		t.Error(by)
	}
	other.exit(0)
	o.rollout(1, "no device has said", "--group", "dors", "--name", "tiny")
	o.release(1, tinyModel(t, 1))
	o.rollout(1, "older than version 2, whose entry stays", "--group", "doors", "--name", "tiny", "--version", "1")

	d.serve(flags...)
	o.says("door", 2, ota.Waiting, "waiting for a source")
	serving := o.start("", o.rolloutArgs("--group", "doors", "--name", "tiny", "--serve", "--piece", "4KiB")...)
	d.holds("other@1 tiny@1 tiny@2")
	serving.answering().signal(syscall.SIGINT).exit(0)

	o.rollout(0, "", "--name", "tiny")
	o.release(3, tinyModel(t, 4))
	if by := o.rollout(0, "held at version 2", "--group", "doors", "--name", "tiny", "--url", o.web, "--stages", "1,100%"); len(by[update.Held]) != 1 {
		t.Error(by)
	}
	o.serves("door", 2)
	o.ok(o.rolloutArgs("--remove", "--name", "tiny")...)
	d.holds("other@1 tiny@2 tiny@3")
}

func TestACorruptFolderEndsARolloutWithTheReason(t *testing.T) {
	o := newOperator(t, newSite(t, "embedded"))
	o.newDevice().serve(o.serveFlags()...)
	o.release(1, tinyModel(t, 1))
	chunks, _ := filepath.Glob(filepath.Join(o.dir, "chunks/*/*"))
	read := func(path string) []byte { data, _ := os.ReadFile(path); return data }
	largest := slices.MaxFunc(chunks, func(a, b string) int { return len(read(a)) - len(read(b)) })
	flip := func(data []byte) []byte { data[len(data)-9] ^= 0xff; return data }
	for _, c := range []struct {
		path, mention string
		spoil         func([]byte) []byte
		flags         []string
	}{
		{largest, "wrong bytes", flip, nil},
		{largest, "wrong bytes", flip, []string{"--url", o.web}},
		{largest, "has only 0", func([]byte) []byte { return nil }, nil},
		{filepath.Join(o.dir, "tiny@1.manifest.json.minisig"), "no readable signature", flip, nil},
	} {
		sound := read(c.path)
		_ = os.WriteFile(c.path, c.spoil(read(c.path)), 0o600)
		o.rollout(1, c.mention, c.flags...)
		o.says("door", 1, ota.Refused, c.mention)
		_ = os.WriteFile(c.path, sound, 0o600)
	}
	o.rollout(0, "")
	o.serves("door", 1)
}

func TestAHaltLeavesNoEarlierEntryForTheBadRelease(t *testing.T) {
	o := newOperator(t, newSite(t, "embedded"))
	const group = "pipit/groups/doors/desired"
	o.newDevice().serve(o.serveFlags()...)
	o.release(1, nanModel(t))
	o.rollout(1, "no device has said", "--group", "doors")
	o.newDevice().serve("--broker", o.url, "--device", "gate", "--group", "doors", "--trust", filepath.Join(o.home, "fleet.pub"))
	o.rollout(1, "halted", "--group", "doors")
	if left := o.retained(group)[group].Releases; len(left) > 0 {
		t.Errorf("devices that come later would get version %d", left["tiny"].Version)
	}
}

func TestARolloutGivesUpOnABrokerThatStaysAway(t *testing.T) {
	o := newOperator(t, newSite(t, "embedded"))
	p, _ := o.newDevice().serve(o.serveFlags("--update-rate", "1000")...)
	o.release(1, tinyModel(t, 1))
	rollout := o.start("", o.rolloutArgs("--timeout", "3s")...)
	o.says("door", 1, ota.Downloading, "")
	p.kill(syscall.SIGKILL)
	rollout.exit(1)
}

func TestAStickUpdatesADevice(t *testing.T) {
	o := newOperator(t, newSite(t, "embedded"))
	o.release(1, tinyModel(t, 1))
	o.newDevice().watch(o.serveFlags("--update-dir", o.dir)...).until("phase=probation")
	o.serves("door", 1)
}

func TestVerifyFindsDamageAndTheAgentRepairsIt(t *testing.T) {
	o := newOperator(t, newSite(t, "mosquitto"))
	d := o.newDevice()
	agent := d.watch(o.serveFlags()...)
	o.release(1, tinyModel(t, 1))
	o.rollout(0, "", "--url", o.web)
	d.damage(o.digests[1])
	d.submit(0, `{"op":"unload","model":"tiny"}`)
	d.submit(1, `{"prompt":"x"}`) // which leaves the damaged weights loaded
	d.fails(1, "the agent repairs it", "model", "verify", "tiny")
	agent.until("repaired")
	d.ok("model", "verify", "tiny")
	o.serves("door", 1)
}

func TestProbationTellsCrashesFromAPowerCut(t *testing.T) {
	o := newOperator(t, newSite(t, "mosquitto"))
	d := o.newDevice().withModel()
	p, _ := d.serve(o.serveFlags()...)
	d.submit(0, `{"op":"load","model":"tiny","context":300,"pin":true}`)
	o.release(2, tinyModel(t, 2), "--request", brokertest.File(t, `{"context": 400}`))
	o.rollout(0, "")
	for i, stop := range []syscall.Signal{syscall.SIGKILL, syscall.SIGABRT} {
		p.kill(stop)
		p, _ = d.serve(o.serveFlags()...)
		want := []struct{ version, context int }{{2, 400}, {1, 300}}[i]
		state := awaitState(brokertest.Watch(t, o.url), func(s mqtt.State) bool { return s.Online })
		loaded := slices.DeleteFunc(state.Models, func(m mqtt.ModelState) bool { return m.Loaded == nil })
		if len(loaded) != 1 || loaded[0].Version != want.version || loaded[0].Loaded.Context != want.context || !loaded[0].Loaded.Pinned {
			t.Fatalf("after %v: %s", stop, job.Encode(loaded))
		}
		o.serves("door", want.version)
	}
	o.says("door", 2, ota.RolledBack, "crashed")
	o.rollout(1, "crashed")
}

func TestVersionsChangePlacesWhenBothDoNotFit(t *testing.T) {
	o := newOperator(t, newSite(t, "mosquitto"))
	d, load := o.newDevice(), `"context":65536,"max_batch_size":2,"pin":true`
	model := func(seed uint64) string {
		return modeltest.Write(t, modeltest.Options{Format: quant.Q8_0, Context: 65536, Seed: seed})
	}
	d.ok("model", "add", "tiny", model(1))
	need := decoded[checkReport](t, d.ok("check", "tiny", "--json", "--request", brokertest.File(t, "{"+load+"}")))
	d.serve(o.serveFlags("--memory-limit", fmt.Sprint(need.RequiredBytes+32*mib+need.Need.KVCache/2))...)
	d.submit(0, `{"op":"load","model":"tiny",`+load+`}`)
	for version, file := range []string{2: nanModel(t), 3: model(3)} {
		if file == "" {
			continue
		}
		o.release(version, file)
		stop := o.streamJobs("door")
		o.rollout(3-version, "")
		stop()
	}
	o.serves("door", 3)
	awaitState(brokertest.Watch(t, o.url), func(s mqtt.State) bool {
		now := s.Models[len(s.Models)-1].Loaded
		return s.Models[0].Loaded == nil && now != nil && now.Pinned && now.Context == 65536 && now.MaxBatchSize == 2
	})
}

func TestCollectionWaitsForJobsAndEnsembles(t *testing.T) {
	o := newOperator(t, newSite(t, "mosquitto"))
	d := o.newDevice()
	d.ok("model", "add", "tiny", modeltest.Write(t, modeltest.Options{Format: quant.Q8_0, Context: 65536}))
	d.serve(o.serveFlags("--kernel", "go")...)
	l := newLedger(t).connect(o.url)
	l.send(`{"id":"load","op":"load","model":"tiny","context":65536,"max_batch_size":1}`,
		`{"id":"long","prompt":"x","max_tokens":60000,"ignore_eos":true}`, `{"id":"late","prompt":"x","max_tokens":1}`)
	l.await("they are accepted", func() bool { return len(l.accepted) == 3 })
	for version := 2; version <= 4; version++ {
		o.release(version, tinyModel(t, uint64(version)))
		o.rollout(0, "") // beside the running job
	}
	d.ok("model", "add", "fixed", d.ensembleFile(strings.ReplaceAll(relay, `"tiny",`, `"tiny", "model_version": 2,`)))
	l.send(`{"id":"stop","op":"cancel","target":"long"}`)
	if long, late := l.result("long"), l.result("late"); long.Status != job.Cancelled || late.Status != job.Done || late.Model.Version != 1 {
		t.Errorf("%s\n%s", job.Encode(long.Error), job.Encode(late))
	}
	d.holds("fixed@1 tiny@2 tiny@3 tiny@4")
}

func TestAnEnsembleIsReleasedWithItsModels(t *testing.T) {
	o := newOperator(t, newSite(t, "mosquitto"))
	d := o.newDevice().withModel()
	d.serve(o.serveFlags()...)
	o.withModel().ok("model", "add", "other", tinyModel(t, 2))
	file := o.ensembleFile(strings.ReplaceAll(twoModels, `"input_map": {"prompt"`, `"settings": {"max_tokens": 2}, "input_map": {"prompt"`))
	tests := brokertest.File(t, `{"job": {"inputs": {"q": "x"}}, "expect": {"model": {"name": "pair"}}}`)
	o.ok(append(o.releaseArgs("pair", 1, file), "--tests", tests)...)
	o.rollout(0, "")
	d.holds("pair@1 pair.other@1 pair.tiny@1 tiny@1")
	o.ok("model", "add", "other", nanModel(t))
	o.ok(o.releaseArgs("pair", 2, file)...)
	o.rollout(1, "self-test of pair.other")
	o.ok("model", "add", "other", tinyModel(t, 3))
	o.ok("model", "add", "pair", file)
	o.ok(o.releaseArgs("pair", 3, "pair")...)
	o.rollout(0, "")
	if r := d.submit(0, `{"model":"pair","inputs":{"q":"x"}}`)[0]; r.Model.Version != 3 {
		t.Error(r.Model)
	}
	o.rollout(0, "", "--rollback", "--key", "fleet.key")
	d.holds("pair@1 pair.other@1 pair.tiny@1 tiny@1")
}
