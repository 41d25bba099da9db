package http

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// admit decides whether a request may reach its route.
func (x *exchange) admit(r route) error {
	switch {
	case crossOrigin(x.r):
		return refuse(http.StatusForbidden, "cross_origin", "a web page from another origin may not call this device; call it from a server or a program")
	case x.Key == "" && !rebindingProof(x.r.Host):
		return refuse(http.StatusForbidden, "unknown_host",
			"without an API key, this device answers only to localhost and IP addresses, not %.100q; use one of those, or give it --api-key-file", x.r.Host)
	case x.Key != "" && r.path != healthPath && !bears(x.r, x.Key):
		x.w.Header().Set("WWW-Authenticate", "Bearer")
		return refuse(http.StatusUnauthorized, "invalid_api_key", `the API key is missing or wrong; send it as "Authorization: Bearer KEY"`)
	case !r.takes(x.r.Method):
		x.w.Header().Set("Allow", r.method)
		return refuse(http.StatusMethodNotAllowed, "method_not_allowed", "this path takes %s, not %.20s", r.method, x.r.Method)
	}
	return nil
}

func (r route) takes(method string) bool {
	return r.method == "" || r.method == method || r.method == http.MethodGet && method == http.MethodHead
}

// crossOrigin judges every request as a POST, since net/http lets reads and preflights through.
func crossOrigin(r *http.Request) bool {
	var protection http.CrossOriginProtection
	return protection.Check(&http.Request{Method: http.MethodPost, Host: r.Host, URL: r.URL, Header: r.Header}) != nil
}

// rebindingProof tells whether a Host is beyond the reach of public DNS. A page
// whose own name is made to point here would count as the same origin.
func rebindingProof(host string) bool {
	name := strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
	_, err := netip.ParseAddr(name)
	return err == nil || name == "" || name == "localhost" || strings.HasSuffix(name, ".localhost")
}

// bears compares digests, so that its time tells nothing of the key, not even its length.
func bears(r *http.Request, key string) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	got, want := sha256.Sum256([]byte(strings.TrimSpace(token))), sha256.Sum256([]byte(key))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && strings.EqualFold(scheme, "Bearer")
}
