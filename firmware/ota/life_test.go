package ota

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pipit/pipit/store"
)

func TestAVersionOnTrialIsNotServed(t *testing.T) {
	r := newRig(t, func(r *rig) {
		r.onTrial = func(trial context.Context) {
			_, err := r.store.Resolve(t.Context(), "chat@2")
			if served := must(r.store.Resolve(t.Context(), "chat")); served.Version != 1 || !errors.Is(err, store.ErrUnknownModel) {
				t.Errorf("during the trial chat is %s, and chat@2 gives %v", served.Ref(), err)
			}
			if m := must(r.store.Resolve(trial, "chat")); must(os.Stat(r.store.Path(m))).Size() != m.Size || m.Version != 2 {
				t.Errorf("the trial finds %+v", m)
			}
		}
	})
	r.add("chat", tiny(t, 1))
	r.expect(r.release(2, tiny(t, 2)), Probation, "")
	r.serves(2)
}

func TestAFailedTrialBlocksUntilAnOrder(t *testing.T) {
	r := newRig(t)
	r.add("chat", tiny(t, 1))
	e := r.release(2, tiny(t, 2))
	r.trialErr.Store(new(fmt.Errorf("%w: no memory", ErrNotNow)))
	id := r.offer(ViaDevice, e)
	r.await(id, Refused, "no memory")
	r.trialErr.Store(new(errors.New("gibberish")))
	r.await(id, Failed, "gibberish")
	r.trialErr.Store(nil)
	r.reboot(Orderly)
	r.expect(e, Failed, "gibberish")
	r.serves(1)
	if left, _ := filepath.Glob(filepath.Join(r.data, "updates/*/*")); len(left) > 0 {
		t.Errorf("left %s", left)
	}
	r.expect(r.ordered(e, Retry, Target{Device: "door"}), Probation, "")
	r.serves(2)
}

func TestAdmissionComesBeforeAnyDownload(t *testing.T) {
	r := newRig(t)
	e := r.release(1, tiny(t, 1))
	huge := must(ParseManifest(e.Release.Text))
	huge.Files[0].Size, huge.Files[0].Index.Size = maxChunks*maxChunkBytes, maxChunks*indexEntryBytes
	for i := range maxFiles - 1 { // 8 TiB in all
		f := huge.Files[0]
		f.Name, f.Digest[0] = fmt.Sprint("chat.", i), f.Digest[0]+byte(i+1)
		huge.Files = append(huge.Files, f)
	}
	r.expect(Entry{Version: 1, URL: r.url, Release: must(sign(r.key, huge))}, Refused, "8.0 TiB is needed")
	r.admitErr.Store(new(errors.New("too large")))
	id := r.offer(ViaDevice, e)
	if s := r.await(id, Refused, "too large"); !s.Retrying || r.sent.Load() > 0 {
		t.Errorf("%+v, after %d bytes", s, r.sent.Load())
	}
	r.admitErr.Store(nil)
	r.await(id, Probation, "")
}

func TestCrashesDuringProbation(t *testing.T) {
	for _, c := range []struct {
		stops []Stop
		want  int
	}{
		{[]Stop{Unexplained}, 2},
		{[]Stop{Fault, Orderly, Orderly, Orderly}, 2},
		{[]Stop{Unexplained, Unexplained}, 2},
		{[]Stop{Fault, Fault}, 1},
		{[]Stop{Unexplained, Orderly, Unexplained, Unexplained}, 1},
	} {
		t.Run(fmt.Sprint(c.stops), func(t *testing.T) {
			r := newRig(t)
			r.add("chat", tiny(t, 1))
			e := r.release(2, tiny(t, 2))
			r.expect(e, Probation, "")
			for _, stop := range c.stops {
				r.reboot(stop)
			}
			r.expect(e, map[int]Phase{1: RolledBack, 2: Probation}[c.want], "")
			r.serves(c.want)
		})
	}
}

func TestCrashesNeverTakeTheOnlyVersion(t *testing.T) {
	r := newRig(t)
	e := r.release(1, tiny(t, 1))
	r.expect(e, Probation, "")
	if err := r.store.SetPin(t.Context(), must(r.store.Resolve(t.Context(), "chat")), []byte("{}")); err != nil {
		t.Fatal(err)
	}
	for range strikesToCondemn {
		r.reboot(Unexplained)
	}
	r.expect(e, Probation, "no version to go back to")
	if r.serves(1); len(must(r.store.Pins())) > 0 {
		t.Error("it would be loaded at the next start")
	}
}

func TestKillsDuringAnUpdateSpareTheVersionThatServes(t *testing.T) {
	r := newRig(t)
	r.add("chat", tiny(t, 1))
	r.expect(r.release(2, tiny(t, 2)), Probation, "")
	r.serveWith(unavailable)
	r.expect(r.release(3, tiny(t, 3)), Waiting, "")
	r.stop()
	downloading := must(r.store.Releases())[1]
	onTrial := downloading
	onTrial.Phase = string(Trial)
	for range 2 {
		_ = r.store.SaveRelease(t.Context(), onTrial)
		r.boot(Fault)
		r.stop()
	}
	_ = r.store.SaveRelease(t.Context(), downloading)
	r.boot(Orderly)
	for range strikesWithSuccessor - 1 {
		r.reboot(Unexplained)
	}
	r.serves(2)
	r.reboot(Unexplained)
	r.serves(1)
}

func TestCrashesAfterProbationDoNotCount(t *testing.T) {
	r := newRig(t, func(r *rig) { r.options.Probation = 20 * time.Millisecond })
	r.expect(r.release(1, tiny(t, 1)), Active, "")
	for range 5 {
		r.reboot(Fault)
	}
	r.serves(1)
}

func TestCrashesDuringATrial(t *testing.T) {
	r := newRig(t)
	r.add("chat", tiny(t, 1))
	e := r.release(2, tiny(t, 2))
	r.onTrial = func(ctx context.Context) { <-ctx.Done() }
	for range 2 {
		r.expect(e, Trial, "")
		atCrash := must(r.store.Releases())[0]
		r.stop()
		_ = r.store.SaveRelease(t.Context(), atCrash)
		r.boot(Fault)
	}
	r.expect(e, Failed, "repeatedly during trial")
	r.serves(1)
}

func TestThePreviousVersionIsKeptAndOlderOnesGo(t *testing.T) {
	r := newRig(t)
	r.add("chat", tiny(t, 1))
	r.add("other", tiny(t, 10))
	r.add("other", tiny(t, 11))
	r.add("other", tiny(t, 12))
	for version := 2; version <= 4; version++ {
		r.expect(r.release(version, tiny(t, uint64(version))), Probation, "")
	}
	r.holds("chat@3 chat@4 other@1 other@2 other@3")
}

func TestAnAddedModelWhoseSourceHasGoneIsNotCollected(t *testing.T) {
	r := newRig(t)
	r.add("chat", tiny(t, 1))
	r.add("chat", tiny(t, 2))
	_ = os.Remove(must(r.store.Resolve(t.Context(), "chat@1")).Source)
	r.expect(r.release(3, tiny(t, 3)), Probation, "")
	r.expect(r.release(4, tiny(t, 4)), Probation, "")
	r.holds("chat@1 chat@3 chat@4")
}

func TestLocalVersionsAndReleasesDoNotCollide(t *testing.T) {
	r := newRig(t)
	r.add("chat", tiny(t, 1))
	r.add("chat", tiny(t, 2))
	r.expect(r.release(1, tiny(t, 3)), Refused, "`model add` made on this device; release it with --version 3")
	r.expect(r.release(2, tiny(t, 3)), Refused, "another model as chat@2")
	r.folder = Folder(t.TempDir())
	same := r.release(2, tiny(t, 2))
	if r.expect(same, Probation, ""); r.sent.Load() > 0 {
		t.Error("fetched what the device has")
	}
	if _, err := r.store.Add(t.Context(), "chat", write(t, tiny(t, 4)), store.AddOptions{}); err == nil || !strings.Contains(err.Error(), "signed releases") {
		t.Errorf("an add to a released name: %v", err)
	}
	_ = r.store.Remove(t.Context(), "chat")
	r.expect(same, Probation, "")
	r.serves(2)
}

func TestWhichOfferWins(t *testing.T) {
	r := newRig(t)
	var e [6]Entry
	for version := 1; version < len(e); version++ {
		e[version] = r.release(version, tiny(t, 1))
	}
	own := r.offer(ViaDevice, e[1])
	r.offer(ViaGroup("doors"), e[3])
	staged := r.offer(ViaStage, e[2])
	r.await(own, Probation, "")
	r.Offer(ViaDevice, Desired{})
	r.await(staged, Probation, "")
	r.await(r.offer(ViaGroup("doors"), e[4]), Probation, "")
	r.await(r.offer(ViaGroup("all"), e[5]), Probation, "")
	r.await(r.offer(ViaStage, e[1]), Refused, "replay")
	r.Offer(ViaStage, Desired{})
	r.eventually("the group's entry counts again", func() bool {
		return slices.ContainsFunc(r.Statuses(), func(s Status) bool { return s.Via == ViaGroup("all") })
	})
	r.Offer(ViaGroup("all"), Desired{})
	r.Offer(ViaGroup("doors"), Desired{})
	r.serves(5)
}

func TestANameWithoutASourceHoldsUpNoOther(t *testing.T) {
	r := newRig(t)
	r.serveWith(unavailable)
	other := r.releaseFile("other", 1, write(t, tiny(t, 2)))
	other.ID, other.URL = "other", ""
	r.await(r.offer(ViaDevice, r.release(1, tiny(t, 1))), Waiting, "503")
	r.Offer(ViaGroup("doors"), Desired{map[string]Entry{"other": other}})
	r.await("other", Probation, "")
}

func TestAFolderOffersItsLatestAndSparesTheLink(t *testing.T) {
	r := newRig(t)
	first := r.release(1, tiny(t, 1))
	r.release(2, tiny(t, 2))
	r.stop()
	r.options.Folder = r.folder
	r.boot(Orderly)
	if r.await("", Probation, "").Via != ViaFolder {
		t.Errorf("%+v", r.Statuses())
	}
	r.serves(2)
	if r.expect(r.ordered(first, Retry, Target{Device: "door"}), Probation, ""); r.sent.Load() > 0 {
		t.Error("fetched what the folder has")
	}
}

func TestRepairFetchesOnlyWhatIsDamaged(t *testing.T) {
	r := newRig(t)
	r.expect(r.release(1, tiny(t, 1)), Probation, "")
	r.reboot(Orderly) // and nothing is offered any more
	m := must(r.store.Resolve(t.Context(), "chat"))
	f := must(os.OpenFile(r.store.Path(m), os.O_WRONLY, 0))
	must(f.WriteAt([]byte("rot"), 0))
	must(f.WriteAt([]byte("rot"), m.Size/2))
	_ = f.Close()
	r.sent.Store(0)
	if r.store.Verify(t.Context(), "chat") == nil {
		t.Fatal("the damage was not found")
	}
	r.Recheck()
	r.eventually("it is repaired", func() bool { return !must(r.store.Resolve(t.Context(), "chat")).Damaged })
	if r.serves(1); r.sent.Load() > m.Size/8 {
		t.Errorf("fetched %d of %d bytes", r.sent.Load(), m.Size)
	}
}

func TestTheManualHasEveryTransition(t *testing.T) {
	manual := string(must(os.ReadFile("../../docs/updates.md")))
	for _, tr := range transitions {
		from := "any"
		if !slices.Equal(tr.from, anyPhase) {
			from = strings.Trim(strings.ReplaceAll(fmt.Sprintf("%s", tr.from), "[ ", "none "), "[]")
		}
		if row := fmt.Sprintf("| %s | %s | `%s` |", from, tr.on, tr.to); !strings.Contains(manual, row) {
			t.Errorf("docs/updates.md lacks %s", row)
		}
	}
}
