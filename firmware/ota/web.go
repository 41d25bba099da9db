package ota

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

const maxRedirects = 5

// ParseURL reads the address of a release's folder. Its errors quote none of it,
// since any part but the host may be a secret.
func ParseURL(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	// A login with a bare / ? or # in it would be taken for the host.
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" || (u.User == nil && u.Port() != "" && strings.Contains(raw, "@")) {
		return nil, errors.New("the URL must look like https://HOST/PATH or http://HOST/PATH; percent-encode any user name and password in it")
	}
	return u, nil
}

// A web source reads a release's folder from a static server. Its address is not
// signed, so it asks only for chunks, and reports nothing that a server sent.
type web struct {
	base   *url.URL
	hosts  []string // if any, the only ones to ask
	client http.Client
	// then stands in for the device's clock, once a certificate has shown that to be wrong.
	then atomic.Pointer[time.Time]
}

func newWeb(raw string, hosts []string) (*web, error) {
	base, err := ParseURL(raw)
	if err != nil {
		return nil, err
	}
	w := &web{base: base, hosts: hosts}
	w.client = http.Client{CheckRedirect: w.checkRedirect, Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{Time: w.now},
		MaxIdleConnsPerHost: workers, MaxResponseHeaderBytes: 64 << 10, DisableCompression: true,
	}}
	return w, w.checkHost(base)
}

func (w *web) now() time.Time {
	if then := w.then.Load(); then != nil {
		return *then
	}
	return time.Now()
}

func (w *web) checkHost(u *url.URL) error {
	if len(w.hosts) > 0 && !slices.ContainsFunc(w.hosts, func(h string) bool { return strings.EqualFold(h, u.Hostname()) }) {
		return badSource{fmt.Errorf("%.100s is not among this device's --update-host names", u.Hostname())}
	}
	return nil
}

// checkRedirect keeps a server from steering the device to any page of a plain
// server on its network.
func (w *web) checkRedirect(next *http.Request, past []*http.Request) error {
	next.Header.Del("Referer") // it would pass on a token in the query
	if len(past) > maxRedirects || (next.URL.Scheme != "https" && (next.URL.Host != w.base.Host || w.base.Scheme == "https")) {
		return badSource{fmt.Errorf("%s redirects too often, or elsewhere without HTTPS", w.base.Host)}
	}
	return w.checkHost(next.URL)
}

// Open implements Source.
func (w *web) Open(ctx context.Context, content Hash, offset int64) (io.ReadCloser, int64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, w.base.JoinPath(content.path()).String(), nil)
	if err != nil {
		return nil, 0, w.explain(err)
	}
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	response, err := w.client.Do(request)
	if err != nil {
		return nil, 0, w.explain(err)
	}
	switch code := response.StatusCode; code {
	case http.StatusPartialContent:
		return body{response.Body, w}, offset, nil
	case http.StatusOK:
		return body{response.Body, w}, 0, nil
	default:
		_ = response.Body.Close()
		return nil, 0, w.refusal(code, content)
	}
}

func (w *web) refusal(code int, content Hash) error {
	err := fmt.Errorf("%s answered %d %s for %s", w.base.Host, code, http.StatusText(code), content.path())
	if code == http.StatusRequestTimeout || code == http.StatusTooManyRequests || code >= http.StatusInternalServerError {
		return err
	}
	return badSource{fmt.Errorf("%w; check that --url is the address of the release's folder", err)}
}

func (w *web) explain(err error) error {
	if bad, ok := errors.AsType[badSource](err); ok {
		return bad
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		from, until := invalid.Cert.NotBefore, invalid.Cert.NotAfter
		w.then.Store(new(from.Add(min(until.Sub(from)/2, 24*time.Hour))))
		return fmt.Errorf("the certificate of %s is out of date by this device's clock", w.base.Host)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return badSource{fmt.Errorf("the certificate of %s is not trusted; check its name, and this device's CA certificates", w.base.Host)}
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return fmt.Errorf("cannot reach %s: %w", w.base.Host, network.Err)
	}
	return fmt.Errorf("%s cut the connection, or does not speak HTTP", w.base.Host)
}

type body struct {
	io.ReadCloser
	from *web
}

func (b body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.from.explain(err)
	}
	return n, err
}
