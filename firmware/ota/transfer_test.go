package ota

import (
	"crypto/x509"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model/modeltest"
)

var benchModel = flag.String("model", "", "a GGUF file for BenchmarkTransfer (default: a made one of 100 MB)")

// large has tensors of several chunks.
func large(t testing.TB, seed uint64) *checkpoint.Checkpoint {
	return modeltest.New(t, modeltest.Options{Format: quant.Q8_0, Layers: 1, FFN: 5120, Seed: seed})
}

func unavailable(w http.ResponseWriter, _ *http.Request) bool {
	w.WriteHeader(http.StatusServiceUnavailable)
	return true
}

func TestLittleMoreThanTheChangeTravels(t *testing.T) {
	for name, o := range map[string]modeltest.Options{
		"tiny":       {Format: quant.Q4_0, Layers: 1},
		"vocabulary": {Format: quant.Q4_0, Vocab: 20000},
	} {
		t.Run(name, func(t *testing.T) {
			r, c := newRig(t), modeltest.New(t, o)
			r.add("base", c)
			o.Seed++
			donor := modeltest.New(t, o)
			for version, change := range []func() int64{
				func() int64 {
					c.Meta["tokenizer.chat_template"] = "{# new #}" + c.Meta["tokenizer.chat_template"].(string)
					return 0
				},
				func() int64 { c.Meta["general.name"], c.Meta["z"] = "early in the header", "late"; return 0 },
				func() int64 {
					c.Tensors[2], c.Tensors[6] = donor.Tensors[2], donor.Tensors[6]
					return c.Tensors[2].Size() + c.Tensors[6].Size()
				},
			} {
				changed := change()
				e := r.release(version+1, c)
				s := r.expect(e, Probation, "")
				sent := r.sent.Swap(0)
				if all := sent + int64(len(encoded(e))); all > changed+s.Total*3/100 || sent < changed || s.Fetched != sent {
					t.Errorf("version %d: %d bytes travelled for a change of %d in %d; %+v", version+1, all, changed, s.Total, s)
				}
				r.serves(version + 1)
			}
		})
	}
}

func TestAReleasedModelGivesItsChunksWithoutBeingCut(t *testing.T) {
	r, c := newRig(t), tiny(t, 1)
	r.expect(r.release(1, c), Probation, "")
	f := must(os.OpenFile(r.store.Path(must(r.store.Resolve(t.Context(), "chat"))), os.O_WRONLY, 0))
	must(f.WriteAt([]byte("rot"), 0)) // so only its index tells where its chunks are
	_ = f.Close()
	c.Meta["z"] = "late"
	if s := r.expect(r.release(2, c), Probation, ""); s.Fetched > s.Total*3/100 {
		t.Errorf("%+v", s)
	}
	r.serves(2)
	_ = r.store.Remove(t.Context(), "chat")
	if left := must(os.ReadDir(filepath.Join(r.data, "indexes"))); len(left) > 0 {
		t.Errorf("left %s", left)
	}
}

// cutAfter sends only so many bytes of each answer.
func cutAfter(r *rig, bytes int, w http.ResponseWriter, request *http.Request) {
	whole := httptest.NewRecorder()
	http.FileServer(http.Dir(r.folder)).ServeHTTP(whole, request)
	w.Header().Set("Content-Length", fmt.Sprint(whole.Body.Len()))
	w.WriteHeader(whole.Code)
	_, _ = w.Write(whole.Body.Next(bytes))
	_ = http.NewResponseController(w).Flush()
}

func TestPoorServers(t *testing.T) {
	for name, c := range map[string]struct {
		most   float64 // times the file's size
		meddle func(r *rig, n int32, w http.ResponseWriter, request *http.Request) bool
	}{
		"cuts every answer": {1.01, func(r *rig, _ int32, w http.ResponseWriter, request *http.Request) bool {
			cutAfter(r, 100_000, w, request)
			return true
		}},
		"stalls": {1.01, func(r *rig, n int32, w http.ResponseWriter, request *http.Request) bool {
			if n == 12 {
				cutAfter(r, 10, w, request)
			}
			if n == 12 || n == 13 {
				<-request.Context().Done()
			}
			return n == 12 || n == 13
		}},
		"cuts and ignores Range": {2, func(r *rig, n int32, w http.ResponseWriter, request *http.Request) bool {
			if request.Header.Del("Range"); n%2 == 0 {
				cutAfter(r, 100_000, w, request)
			}
			return n%2 == 0
		}},
		"sometimes sends wrong bytes": {3, func(_ *rig, n int32, w http.ResponseWriter, _ *http.Request) bool {
			if n%7 == 0 {
				_, _ = w.Write(make([]byte, maxChunkBytes))
			}
			return n%7 == 0
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			var requests atomic.Int32
			r.serveWith(func(w http.ResponseWriter, request *http.Request) bool {
				return c.meddle(r, requests.Add(1), w, request)
			})
			if s := r.expect(r.release(1, large(t, 1)), Probation, ""); float64(s.Fetched) > c.most*float64(s.Total) {
				t.Errorf("%+v", s)
			}
			r.serves(1)
		})
	}
}

func TestBadServersAreNamedAndOutlasted(t *testing.T) {
	for mention, c := range map[string]struct {
		phase  Phase
		meddle http.HandlerFunc
	}{
		"wrong bytes": {Refused, func(w http.ResponseWriter, _ *http.Request) {
			for err := error(nil); err == nil; {
				_, err = io.WriteString(w, "without end")
			}
		}},
		"has only 5":  {Refused, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "short") }},
		"404":         {Refused, http.NotFound},
		"has stalled": {Waiting, func(_ http.ResponseWriter, request *http.Request) { <-request.Context().Done() }},
		"not speak HTTP": {Waiting, func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(conn, "hush-banner\r\n\r\n")
			_ = conn.Close()
		}},
	} {
		t.Run(mention, func(t *testing.T) {
			r := newRig(t)
			r.add("chat", tiny(t, 1))
			r.serveWith(func(w http.ResponseWriter, request *http.Request) bool {
				if _, password, _ := request.BasicAuth(); password != "hush-password" || request.URL.RawQuery != "hush-token" {
					t.Errorf("the credentials did not arrive: %v", request)
				}
				c.meddle(w, request)
				return true
			})
			e := r.release(2, tiny(t, 2))
			e.URL = strings.Replace(r.url, "//", "//user:hush-password@", 1) + "/?hush-token"
			id := r.offer(ViaDevice, e)
			s := r.await(id, c.phase, mention)
			r.serves(1)
			r.meddle.Store(nil)
			r.await(id, Probation, "")
			if r.stop(); strings.Contains(s.Reason+r.logged.text.String(), "hush") {
				t.Errorf("a secret got out: %s\n%s", s.Reason, &r.logged.text)
			}
		})
	}
}

func TestAnEntryCannotSendTheDeviceJustAnywhere(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the other server was asked") }))
	t.Cleanup(other.Close)
	r := newRig(t)
	e := r.release(1, tiny(t, 1))
	r.serveWith(func(w http.ResponseWriter, request *http.Request) bool {
		http.Redirect(w, request, other.URL+"/reset", http.StatusFound)
		return true
	})
	r.expect(e, Refused, "elsewhere without HTTPS")
	e.URL = "file://" + string(r.folder)
	r.expect(e, Refused, "must look like https")
	r.options.Hosts, e.URL = []string{"localhost"}, other.URL
	r.reboot(Orderly)
	r.expect(e, Refused, "--update-host")
}

func TestHTTPSWorksWithAWrongClock(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	w := must(newWeb(server.URL, nil))
	open := func() error {
		r, _, err := w.Open(t.Context(), Hash{}, 0)
		if err == nil {
			err = r.Close()
		}
		return err
	}
	w.then.Store(new(time.Unix(-1000, 0)))
	if first, second := open(), open(); first == nil || !strings.Contains(fmt.Sprint(second), "not trusted") {
		t.Fatalf("with an unknown certificate: %v, then %v", first, second)
	}
	config := w.client.Transport.(*http.Transport).TLSClientConfig
	config.RootCAs = x509.NewCertPool()
	config.RootCAs.AddCert(server.Certificate())
	w.then.Store(new(time.Unix(-1000, 0)))
	if first, second := open(), open(); first == nil || second != nil {
		t.Errorf("%v, then %v", first, second)
	}
}

func TestResumingFetchesNothingTwice(t *testing.T) {
	r := newRig(t)
	e := r.release(1, large(t, 1))
	r.serveWith(func(w http.ResponseWriter, request *http.Request) bool {
		return r.sent.Load() > 1<<20 && unavailable(w, request)
	})
	id := r.offer(ViaDevice, e)
	r.eventually("an attempt has ended", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.tasks["chat"].pause > 0
	})
	r.await(id, Waiting, "waiting for a source")
	r.reboot(Unexplained)
	r.meddle.Store(nil)
	if s := r.expect(e, Probation, ""); r.sent.Load() > s.Total*101/100 || s.Fetched > s.Total-1<<20 {
		t.Errorf("%d bytes were sent; %+v", r.sent.Load(), s)
	}
}

func TestTheRateIsLimited(t *testing.T) {
	const rate = 4_000_000
	r := newRig(t, func(r *rig) { r.options.Rate = rate })
	e, began := r.release(1, tiny(t, 1)), time.Now()
	s := r.expect(e, Probation, "")
	if took, least := time.Since(began).Seconds(), float64(s.Total-64<<10)/rate; took < least {
		t.Errorf("%d bytes in %.3f s", s.Total, took)
	}
}

func TestThePolynomialIsIrreducible(t *testing.T) {
	if !polynomial.Irreducible() {
		t.Error("it is not")
	}
}

// peakHeap samples the heap, garbage included, until stop is called.
func peakHeap() (stop func() (grown float64)) {
	read := func() uint64 {
		sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	runtime.GC()
	base, done, peak := read(), make(chan struct{}), make(chan uint64)
	go func() {
		for most := base; ; most = max(most, read()) {
			select {
			case <-done:
				peak <- most
				return
			case <-time.After(2 * time.Millisecond):
			}
		}
	}()
	return func() float64 { close(done); return float64(<-peak - base) }
}

// retrained returns a copy of a model with a change in each page of its tensors.
func retrained(t testing.TB, path string) string {
	data := must(os.ReadFile(path))
	for at := must(checkpoint.TensorOffsets(path))[0]; at < int64(len(data)); at += 4096 {
		data[at]++
	}
	path = filepath.Join(t.TempDir(), "retrained.gguf")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// BenchmarkTransfer times an update from its offer to its switch, with the server in the
// same process: to an empty device, then with a new chat template, then with new weights.
func BenchmarkTransfer(b *testing.B) {
	path := *benchModel
	if path == "" {
		path = write(b, modeltest.New(b, modeltest.Options{Format: quant.Q8_0, Layers: 8, Width: 1024, FFN: 3072}))
	}
	c := must(checkpoint.Open(path))
	c.Meta["tokenizer.chat_template"] = "{{ messages[0].content }}"
	edited := write(b, c)
	_ = c.Close()
	r := newRig(b)
	r.stop()
	quickPacing = usualPacing
	r.boot(Orderly)
	entries := []Entry{r.releaseFile("chat", 1, path), r.releaseFile("chat", 2, edited), r.releaseFile("chat", 3, retrained(b, edited))}
	syscall.Sync()
	for i, name := range []string{"whole", "template", "weights"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				_ = r.store.Remove(b.Context(), fmt.Sprint("chat@", i+1))
				r.sent.Store(0)
				grown := peakHeap()
				b.StartTimer()
				s := r.expect(entries[i], Probation, "")
				b.SetBytes(s.Total)
				b.ReportMetric(grown()/(1<<20), "heap-MiB")
				b.ReportMetric(100*float64(r.sent.Load()+int64(len(encoded(entries[i]))))/float64(s.Total), "%sent")
			}
		})
	}
}
