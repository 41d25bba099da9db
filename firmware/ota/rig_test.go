package ota

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"aead.dev/minisign"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/store"
)

var quickPacing = pacing{500 * time.Millisecond, 5 * time.Second, time.Millisecond, 20 * time.Millisecond, 20 * time.Millisecond, 20 * time.Millisecond}

// A rig is a device with a real store, an operator's folder, and a static server for it.
type rig struct {
	testing.TB
	*Updater
	data    string
	store   *store.Store
	options Options
	stop    func()
	logged  lockedBuffer

	key    minisign.PrivateKey
	folder Folder
	url    string
	sent   atomic.Int64 // bytes of chunks
	meddle atomic.Pointer[func(http.ResponseWriter, *http.Request) (answered bool)]

	admitErr, trialErr atomic.Pointer[error]
	trials             atomic.Int32
	onTrial            func(context.Context)
}

type lockedBuffer struct {
	sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.text.Write(p)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey() (minisign.PublicKey, minisign.PrivateKey) {
	public, secret, _ := minisign.GenerateKey(rand.Reader)
	return public, secret
}

func newRig(t testing.TB, adjust ...func(*rig)) *rig {
	if t, ok := t.(*testing.T); ok {
		t.Parallel()
	}
	r := &rig{TB: t, data: t.TempDir(), folder: Folder(t.TempDir())}
	r.store = must(store.Open(r.data))
	retired, _ := newKey()
	public, secret := newKey()
	r.key, r.options = secret, Options{
		Settings: Settings{Keys: Keys{retired, public}, Groups: []string{"doors"}, Probation: time.Hour},
		Store:    r.store, Device: "door", Changed: func() {}, Log: slog.New(slog.NewTextHandler(&r.logged, nil)),
	}
	server := httptest.NewServer(r)
	r.url = server.URL
	for _, f := range adjust {
		f(r)
	}
	r.boot(Orderly)
	t.Cleanup(func() { r.stop(); server.Close(); _ = r.store.Close() })
	return r
}

func (r *rig) boot(after Stop) {
	r.Updater = must(New(r.Context(), r.options))
	r.pacing = quickPacing
	if err := r.Recover(r.Context(), after); err != nil {
		r.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.Run(ctx, testHost{r}) })
	r.stop = func() { cancel(); running.Wait() }
}

func (r *rig) reboot(after Stop) {
	r.stop()
	r.boot(after)
}

type countingWriter struct {
	http.ResponseWriter
	sent *atomic.Int64
}

func (w countingWriter) Write(p []byte) (int, error) {
	w.sent.Add(int64(len(p)))
	return w.ResponseWriter.Write(p)
}

func (w countingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (r *rig) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	w = countingWriter{w, &r.sent}
	if meddle := r.meddle.Load(); meddle == nil || !(*meddle)(w, request) {
		http.FileServer(http.Dir(r.folder)).ServeHTTP(w, request)
	}
}

func (r *rig) serveWith(meddle func(http.ResponseWriter, *http.Request) bool) {
	r.meddle.Store(&meddle)
}

// testHost runs no models. The command's tests have the real one.
type testHost struct{ *rig }

func stored(p *atomic.Pointer[error]) error {
	if err := p.Load(); err != nil {
		return *err
	}
	return nil
}

func (h testHost) Admit(context.Context, *Manifest) error              { return stored(&h.admitErr) }
func (h testHost) Occupy(int64) func()                                 { return func() {} }
func (h testHost) Switch(_ context.Context, change func() error) error { return change() }
func (h testHost) Settle(context.Context) (needed []string, err error) { return nil, nil }
func (h testHost) Relay() Source                                       { return h.folder }

func (h testHost) Trial(ctx context.Context, _ *Manifest, candidates []store.Manifest, _ []byte, activate func(map[string][]byte) error) error {
	if h.trials.Add(1); h.onTrial != nil {
		h.onTrial(store.WithCandidates(ctx, candidates))
	}
	if err := stored(&h.trialErr); err != nil || ctx.Err() != nil {
		return fmt.Errorf("%w %w", err, ctx.Err())
	}
	return activate(nil)
}

func tiny(t testing.TB, seed uint64) *checkpoint.Checkpoint {
	return modeltest.New(t, modeltest.Options{Format: quant.Q8_0, Seed: seed})
}

func write(t testing.TB, c *checkpoint.Checkpoint) string {
	path := filepath.Join(t.TempDir(), "model.gguf")
	f := must(os.Create(path))
	if err := c.WriteGGUF(f); err != nil || f.Close() != nil {
		t.Fatal(err)
	}
	return path
}

func (r *rig) add(name string, c *checkpoint.Checkpoint) {
	must(r.store.Add(r.Context(), name, write(r, c), store.AddOptions{}))
}

func draftOf(name string, version int, path string) Draft {
	file := File{Name: name, Architecture: "llama", Object: Object{Size: must(os.Stat(path)).Size()}}
	return Draft{Version: version, Files: []DraftFile{{file, path}}}
}

// release writes a version of chat, and returns an entry for it.
func (r *rig) release(version int, c *checkpoint.Checkpoint) Entry {
	return r.releaseFile("chat", version, write(r, c))
}

func (r *rig) releaseFile(name string, version int, path string) Entry {
	must(r.folder.Write(r.Context(), draftOf(name, version, path), r.key, func(int64) {}))
	return Entry{Version: version, URL: r.url, Release: must(r.folder.Read(name, version))}
}

func (r *rig) ordered(e Entry, act Act, target Target) Entry {
	time.Sleep(2 * time.Millisecond) // for a stamp of its own
	e.Order = must(SignOrder(r.key, act, must(ParseManifest(e.Release.Text)), target))
	return e
}

// offer makes e the only entry of an origin, and returns its ID.
func (r *rig) offer(via Origin, e Entry) string {
	e.ID = rand.Text()
	r.Offer(via, Desired{map[string]Entry{"chat": e}})
	return e.ID
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("never came true: %s\n%+v", what, r.Statuses())
		}
	}
}

// await returns the answer to an offer once it has a phase and its reason mentions something.
func (r *rig) await(id string, phase Phase, mention string) (found Status) {
	r.Helper()
	r.eventually(fmt.Sprintf("the offer is %s: %s", phase, mention), func() bool {
		return slices.ContainsFunc(r.Statuses(), func(s Status) bool {
			found = s
			return s.Offer == id && s.Phase == phase && strings.Contains(s.Reason, mention)
		})
	})
	return found
}

func (r *rig) expect(e Entry, phase Phase, mention string) Status {
	r.Helper()
	return r.await(r.offer(ViaDevice, e), phase, mention)
}

// serves checks which version of chat is in service, and that its file is whole.
func (r *rig) serves(version int) {
	r.Helper()
	m, err := r.store.Resolve(r.Context(), "chat")
	if err == nil {
		err = r.store.Verify(r.Context(), "chat")
	}
	if err != nil || m.Version != version {
		r.Fatalf("chat is version %d (%v), want %d", m.Version, err, version)
	}
}

func (r *rig) holds(refs string) {
	r.Helper()
	r.eventually("the store holds "+refs, func() bool {
		var found []string
		for _, m := range must(r.store.List(r.Context())) {
			found = append(found, m.Ref())
		}
		return strings.Join(found, " ") == refs && len(must(os.ReadDir(filepath.Join(r.data, "blobs")))) == len(found)
	})
}

func encoded(v any) []byte { return must(json.Marshal(v)) }
