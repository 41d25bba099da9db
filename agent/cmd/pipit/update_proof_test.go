package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/agent/update"
	"github.com/pipit/pipit/firmware/ota"
	"github.com/pipit/pipit/hal"
)

var (
	updateKills  = flag.Int("update.kills", 8, "SIGKILLs in TestKillsAtRandomMomentsOfAnUpdate")
	updateSeed   = flag.Uint64("update.seed", 1, "seed of that test")
	updateAgents = flag.Int("update.agents", 4, "agents in TestAStagedRolloutUnderJobs")
	updateModel  = flag.String("update.model", "", "a GGUF file for BenchmarkUpdate")
)

// A victim is a device that is killed again and again.
type victim struct {
	*operator
	device *user
	agent  watched
}

func newVictim(t *testing.T) *victim {
	v := &victim{operator: newOperator(t, newSite(t, "mosquitto"))}
	v.device = v.newDevice().withModel()
	v.boot()
	return v
}

func (v *victim) boot() {
	v.agent = v.device.watch(v.serveFlags("--probation", "50ms", "--update-rate", "20MB")...)
}

// checkAndBoot makes sure that one of two versions is whole on the disk, and that one serves after a restart.
func (v *victim) checkAndBoot(before, after int) {
	v.Helper()
	onDisk := decoded[job.Model](v, v.device.ok("model", "verify", "tiny", "--json")).Version
	v.boot()
	if served := v.served("door"); (onDisk != before && onDisk != after) || (served != onDisk && served != after) {
		v.Fatalf("between versions %d and %d, the disk had %d and %d served", before, after, onDisk, served)
	}
}

func TestKillsAtEveryTransition(t *testing.T) {
	v, serving := newVictim(t), 1
	for i, logged := range []string{"phase=downloading", "phase=trial", "phase=probation", "phase=active", "removed old versions", "phase=failed"} {
		version, model, status := i+2, tinyModel(t, uint64(i+2)), 0
		if logged == "phase=failed" {
			model, status = nanModel(t), 1
		}
		v.release(version, model)
		rollout := v.start("", v.rolloutArgs("--url", v.web)...)
		if v.agent.until(fmt.Sprintf("tiny@%d phase=downloading", version)); i > 0 {
			v.agent.until(logged)
		}
		v.agent.kill(syscall.SIGKILL)
		before := serving
		serving = version - status
		v.checkAndBoot(before, serving)
		rollout.exit(status)
		v.serves("door", serving)
	}
	v.says("door", 7, ota.Failed, "not finite")

	for _, order := range []struct {
		flag, logged  string
		before, after int
	}{{"--rollback", "phase=rolled_back", 6, 5}, {"--retry", "phase=downloading", 5, 6}} {
		rollout := v.start("", v.rolloutArgs("--version", "6", "--url", v.web, order.flag, "--key", "fleet.key")...)
		v.agent.until("tiny@6 " + order.logged).kill(syscall.SIGKILL)
		v.checkAndBoot(order.before, order.after)
		rollout.exit(0)
		v.serves("door", order.after)
	}

	v.device.damage(v.digests[6])
	v.device.fails(1, "damaged", "model", "verify", "tiny")
	v.agent.until("phase=repairing").kill(syscall.SIGKILL)
	v.boot()
	brokertest.Eventually(t, "it is repaired", func() bool { return v.device.query(`SELECT sum(damaged) FROM manifests`) == "0" })
	v.device.ok("model", "verify", "tiny")
}

func TestKillsAtRandomMomentsOfAnUpdate(t *testing.T) {
	t.Parallel()
	for i, source := range []string{"broker", "web"} {
		t.Run(source, func(t *testing.T) {
			v, rng := newVictim(t), rand.New(rand.NewPCG(*updateSeed, uint64(i)))
			flags := map[string][]string{"web": {"--url", v.web}}[source]
			phases := map[string]int{}
			var span time.Duration // of the first update, which is left alone
			for version := 2; version <= 2+*updateKills/2; version++ {
				v.release(version, tinyModel(t, uint64(version)))
				rollout := v.start("", v.rolloutArgs(flags...)...)
				v.agent.until(fmt.Sprintf("tiny@%d phase=downloading", version))
				if began := time.Now(); span == 0 {
					v.agent.until("phase=active")
					span = time.Since(began)
				} else {
					time.Sleep(time.Duration(rng.Int64N(int64(span))))
					v.agent.kill(syscall.SIGKILL)
					phase := v.device.query(`SELECT phase FROM releases WHERE version = ?`, version)
					if phases[phase]++; phase == "active" { // too late, so aim earlier
						span -= span / 5
					}
					span += span / 50
					v.checkAndBoot(version-1, version)
				}
				rollout.exit(0)
				v.serves("door", version)
			}
			t.Log("killed in", phases)
		})
	}
}

func TestAFullDiskRefusesAnUpdateAndHeals(t *testing.T) {
	o := newOperator(t, newSite(t, "mosquitto"))
	d := o.newDevice()
	home := d.smallDisk()
	filler := filepath.Join(home, "filler")
	d.withModel().serve(o.serveFlags("--update-rate", "1MB")...)
	o.serves("door", 1)
	o.release(2, tinyModel(t, 2))
	disk, _ := hal.ReadDisk(home)
	if err := os.WriteFile(filler, make([]byte, disk.Free-16*mib), 0o600); err != nil {
		t.Fatal(err)
	}
	o.rollout(1, "MiB is needed and 16 MiB is free", "--url", o.web)
	o.serves("door", 1)

	_ = os.Truncate(filler, 0)
	brokertest.Eventually(t, "the transfer is under way", func() bool {
		parts, _ := filepath.Glob(filepath.Join(home, ".local/share/pipit/updates/tiny/*"))
		return len(parts) == 2
	})
	fillDisk(t, filler)
	o.says("door", 2, ota.Refused, "disk space")
	_ = os.Remove(filler)
	o.serves("door", 1)
	o.says("door", 2, ota.Probation, "")
	o.serves("door", 2)
}

// streamJobs keeps jobs going to a device's tiny, each of which must be done. stop returns how many were.
func (o *operator) streamJobs(device string) (stop func() int) {
	client := mqtt.Client{Broker: brokertest.Address(o, o.url), Topics: mqtt.Topics{Prefix: "pipit", Device: device}, Log: slog.New(slog.DiscardHandler)}
	var stopping atomic.Bool
	var running sync.WaitGroup
	done := 0
	running.Go(func() {
		for ; !stopping.Load(); time.Sleep(time.Duration(*updateAgents) * 5 * time.Millisecond) {
			var jobs []job.Request
			for range 3 {
				jobs = append(jobs, job.Request{ID: mqtt.NewID(), Op: job.Generate, Model: "tiny", Prompt: "x", Raw: true, MaxTokens: new(int32(8))})
			}
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			err := client.Submit(ctx, jobs, nil, func(r job.Result) {
				if done++; r.Status != job.Done {
					o.Errorf("%s: %s", device, job.Encode(r))
				}
			})
			if cancel(); err != nil {
				o.Errorf("%s lost a job: %v", device, err)
			}
		}
	})
	stop = func() int { stopping.Store(true); running.Wait(); return done }
	o.Cleanup(func() { stop() })
	return stop
}

func TestAStagedRolloutUnderJobs(t *testing.T) {
	o := newOperator(t, newSite(t, "mosquitto"))
	const group = "pipit/groups/doors/desired"
	var names, topics []string
	var devices []*user
	var stops []func() int
	for i := range *updateAgents {
		name, d := fmt.Sprintf("door%02d", i), o.newDevice().withModel()
		d.serve(o.serveFlags("--group", "doors", "--device", name)...)
		names, topics, devices = append(names, name), append(topics, "pipit/"+name+"/desired"), append(devices, d)
	}
	absent, _ := o.newDevice().serve(o.serveFlags("--group", "doors", "--device", "absent")...)
	absent.signal(syscall.SIGTERM).exit(0)
	for _, name := range names {
		stops = append(stops, o.streamJobs(name))
	}

	o.release(2, tinyModel(t, 2))
	w := brokertest.Watch(t, o.url)
	if by := o.rollout(0, "absent: pending", "--group", "doors", "--stages", "1,50%,100%"); len(by[update.Done]) != len(names) || len(by[update.Pending]) != 1 {
		t.Fatal(by)
	}
	for i, name := range names {
		if _, early := w.Take("pipit/" + name + "/update/stage"); i < len(names)/2 && !early {
			t.Errorf("%s was in no early stage", name)
		}
	}

	o.release(3, nanModel(t))
	if by := o.rollout(1, "halted: door00: failed", "--group", "doors", "--stages", "1,10%,100%"); len(by[update.Failed]) != 1 || len(by[update.Pending]) != len(names) {
		t.Fatal(by)
	}
	o.says(names[0], 3, ota.Failed, "not finite")
	if left := o.retained(append(topics, group)...); len(left) != 1 || left[group].Releases["tiny"].Version != 2 {
		t.Errorf("%d topics are retained, the group's at version %d", len(left), left[group].Releases["tiny"].Version)
	}
	jobs := 0
	for i, name := range names {
		jobs += stops[i]()
		if o.serves(name, 2); i > 0 && devices[i].query(`SELECT max(version) FROM releases`) != "2" {
			t.Errorf("the bad release reached %s", name)
		}
	}
	t.Log(jobs, "jobs were done")

	// Without stages it reaches them all, and the group's entry is put back.
	o.rollout(1, "halted", "--group", "doors")
	if e := o.retained(group)[group].Releases["tiny"]; e.Version != 2 {
		t.Errorf("the group's entry is at version %d", e.Version)
	}
}

// BenchmarkUpdate gives the speed of a transfer to a real agent, and how far its resident memory rises before the trial.
func BenchmarkUpdate(b *testing.B) {
	if *updateModel == "" {
		b.Skip("-update.model is not set")
	}
	o := newOperator(b, newSite(b, "mosquitto"))
	o.release(1, *updateModel)
	info, _ := os.Stat(*updateModel)
	sources := map[string][]string{"web": {"--url", o.web}, "broker": nil, "broker-120KiB": {"--piece", "120KiB"}}
	for source, flags := range sources {
		b.Run(source, func(b *testing.B) {
			var took time.Duration
			var grown int64
			for b.Loop() {
				syscall.Sync()
				agent := o.newDevice().watch(o.serveFlags()...).until("msg=online")
				idle := agent.memory("VmRSS")
				rollout := o.start("", o.rolloutArgs(flags...)...)
				agent.until("phase=downloading")
				began := time.Now()
				agent.until("phase=trial").signal(syscall.SIGSTOP)
				took, grown = took+time.Since(began), max(grown, agent.peak()-idle)
				agent.kill(syscall.SIGKILL)
				rollout.kill(syscall.SIGKILL)
				o.ok(o.rolloutArgs("--remove")...)
			}
			b.ReportMetric(float64(b.N)*float64(info.Size())/1e6/took.Seconds(), "MB/s")
			b.ReportMetric(float64(grown)/mib, "grown-MiB")
		})
	}
}
