package ota

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"aead.dev/minisign"

	"github.com/pipit/pipit/hal/testenv"
)

func TestOnlySignedReleasesAreInstalled(t *testing.T) {
	r := newRig(t)
	r.add("chat", tiny(t, 1))
	good := r.release(2, tiny(t, 2))
	m := must(ParseManifest(good.Release.Text))
	_, stranger := newKey()
	resigned := func(change func(*Manifest)) Signed {
		changed := must(ParseManifest(good.Release.Text))
		change(changed)
		return must(sign(r.key, changed))
	}
	for mention, release := range map[string]Signed{
		"does not trust":        must(sign(stranger, m)),
		"changed after":         {strings.Replace(good.Release.Text, "llama", "qwen3", 1), good.Release.Signature},
		"no readable signature": {Text: good.Release.Text},
		"that of chat@3":        resigned(func(m *Manifest) { m.Version = 3 }),
		"invalid model name":    resigned(func(m *Manifest) { m.Name, m.Files[0].Name = "../chat", "../chat" }),
		"a name of its own":     resigned(func(m *Manifest) { m.Files = append(m.Files, File{Name: "other"}) }),
		"its format":            r.ordered(good, Retry, Target{Device: "door"}).Order,
	} {
		r.expect(Entry{Version: 2, URL: r.url, Release: release}, Refused, mention)
	}
	if r.serves(1); r.sent.Load() > 0 || len(must(r.store.Releases())) > 0 {
		t.Error("a refused offer made the device fetch or record something")
	}
	r.expect(good, Probation, "")
	r.serves(2)
}

func TestOlderAndReplayedVersionsAreRefused(t *testing.T) {
	r := newRig(t)
	first, skipped, third := r.release(1, tiny(t, 1)), r.release(2, tiny(t, 2)), r.release(3, tiny(t, 3))
	r.expect(first, Probation, "")
	r.expect(third, Probation, "")
	r.reboot(Orderly)
	r.expect(first, Refused, "older")
	r.expect(skipped, Refused, "older")
	r.expect(third, Probation, "")
	r.folder = Folder(t.TempDir())
	r.expect(r.release(3, tiny(t, 4)), Refused, "a different release")
	if r.serves(3); r.trials.Load() != 2 {
		t.Errorf("%d trials", r.trials.Load())
	}
}

func TestOrdersWorkOnceAndOnlyOnTheirTarget(t *testing.T) {
	r := newRig(t)
	door := Target{Device: "door"}
	first, second := r.release(1, tiny(t, 1)), r.release(2, tiny(t, 2))
	unseen := r.ordered(first, Retry, door)
	r.expect(first, Probation, "")
	r.expect(r.ordered(first, Rollback, door), Refused, "no earlier version")
	r.expect(second, Probation, "")

	r.expect(r.ordered(second, Rollback, Target{Device: "gate"}), Refused, "another device")
	r.expect(r.ordered(second, Rollback, Target{Group: "gates"}), Refused, "another device")
	borrowed, forged := second, second
	borrowed.Order = r.ordered(first, Rollback, door).Order
	r.expect(borrowed, Refused, "another release")
	_, stranger := newKey()
	forged.Order = must(SignOrder(stranger, Rollback, must(ParseManifest(second.Release.Text)), door))
	r.expect(forged, Refused, "does not trust")
	r.serves(2)

	back := r.ordered(second, Rollback, Target{Group: "doors"})
	r.expect(back, RolledBack, "an operator")
	r.expect(second, RolledBack, "an operator")
	r.serves(1)
	r.expect(r.ordered(second, Retry, door), Probation, "")
	r.expect(back, Refused, "replay")
	r.expect(unseen, Refused, "replay")
	r.serves(2)

	r.expect(r.ordered(first, Retry, door), Probation, "")
	r.expect(second, Refused, "replay")
	r.serves(1)
	r.holds("chat@1")
}

func TestAnOrderFromBeforeTheServingReleaseIsOld(t *testing.T) {
	r := newRig(t)
	old := r.ordered(r.release(1, tiny(t, 1)), Retry, Target{Group: "doors"})
	r.ordered(old, Retry, Target{}) // lets the clock move on
	r.expect(r.release(2, tiny(t, 2)), Probation, "")
	r.expect(old, Refused, "replay")
}

func TestTheRealMinisignAgrees(t *testing.T) {
	program, r := testenv.Program(t, "minisign"), newRig(t)
	dir := t.TempDir()
	run := func(args ...string) error {
		cmd := exec.Command(program, args...)
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		t.Logf("%s: %s", args, out)
		return err
	}
	e, manifest := r.release(1, tiny(t, 1)), r.folder.manifestPath("chat", 1)
	public := r.options.Keys[1]
	if run("-V", "-H", "-P", public.String(), "-m", manifest) != nil || run("-V", "-P", r.options.Keys[0].String(), "-m", manifest) == nil {
		t.Fatal("minisign does not take our signature, or takes it for another key's")
	}
	_ = os.WriteFile(filepath.Join(dir, "ours.key"), append(must(r.key.MarshalText()), '\n'), 0o600)
	if run("-S", "-s", "ours.key", "-m", manifest) != nil || (Keys{public}).verify("manifest", must(r.folder.Read("chat", 1))) != nil {
		t.Fatal("minisign cannot sign with our key")
	}
	if run("-G", "-W", "-s", "their.key", "-p", "their.pub") != nil || run("-S", "-s", "their.key", "-m", manifest) != nil {
		t.Fatal("minisign cannot sign")
	}
	r.options.Keys = Keys{must(minisign.PublicKeyFromFile(filepath.Join(dir, "their.pub")))}
	r.reboot(Orderly)
	e.Release = must(r.folder.Read("chat", 1))
	r.expect(e, Probation, "")
}

func TestStatusesStayWithinAWill(t *testing.T) {
	r := newRig(t)
	for _, via := range []Origin{ViaDevice, ViaStage, ViaStage, ViaStage, ViaGroup("doors")} {
		d := Desired{map[string]Entry{}}
		for len(d.Releases) < MaxNames {
			name := strings.Repeat("n", 38) + r.offer(ViaFolder, Entry{})
			d.Releases[name] = Entry{ID: name, Release: Signed{Text: "x"}}
		}
		r.Offer(via, d)
		r.Unreadable(via, os.ErrInvalid)
	}
	r.mu.Lock()
	tasks := len(r.tasks)
	r.mu.Unlock()
	if size := len(encoded(r.Statuses())); size > 48<<10 || tasks > 3*MaxNames+1 {
		t.Errorf("%d bytes of statuses, for %d tasks", size, tasks)
	}
}

func FuzzParse(f *testing.F) {
	_, key := newKey()
	folder := Folder(f.TempDir())
	m := must(folder.Write(f.Context(), draftOf("chat", 1, write(f, tiny(f, 1))), key, func(int64) {}))
	f.Add(encoded(m))
	f.Add(encoded(Desired{map[string]Entry{"chat": {Release: must(folder.Read("chat", 1))}}}))
	f.Add([]byte(must(SignOrder(key, Retry, m, Target{})).Text))
	f.Add(must(os.ReadFile(folder.path(m.Files[0].Index.Digest.path()))))
	f.Fuzz(func(t *testing.T, data []byte) {
		var names []string
		if parsed, err := ParseManifest(string(data)); err == nil {
			for _, model := range parsed.Models() {
				names = append(names, model.Name, model.Release, model.Digest)
			}
		}
		d, _ := ParseDesired(data)
		for name := range d.Releases {
			names = append(names, name)
		}
		for _, name := range names {
			if !filepath.IsLocal(name) || strings.Contains(name, "/") {
				t.Errorf("%q would leave its folder", name)
			}
		}
		_, _ = parseOrder(string(data), m)
		_, _ = parseIndex(data, m.Size())
	})
}
