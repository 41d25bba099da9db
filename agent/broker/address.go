// Package broker connects to MQTT brokers, and embeds one.
package broker

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	paho "github.com/eclipse/paho.mqtt.golang"
)

var defaultPorts = map[string]string{
	"tcp": "1883", "mqtt": "1883", "tls": "8883", "ssl": "8883", "mqtts": "8883", "ws": "80", "wss": "443",
}

var secureSchemes = []string{"tls", "ssl", "mqtts", "wss"}

// Credentials let a client in. Each may be empty.
type Credentials struct {
	Username, Password string
	TLS                *tls.Config // authorities to trust in place of the system's, and a client certificate
}

// Address is where a broker is and how to log in. It prints without the login.
type Address struct {
	url   url.URL // has no user
	login Credentials
	pacer *pacer // told of acknowledgements, at an embedded broker's Inside
}

// ParseAddress reads a broker's URL. Credentials in it take the place of login.
func ParseAddress(raw string, login Credentials) (Address, error) {
	if !strings.Contains(raw, "://") {
		raw = "tcp://" + raw
	}
	u, err := url.Parse(raw)
	// The parser's error would quote the password. So would a URL whose login
	// has a bare / ? or #, which turns the rest of it into a path.
	if err != nil || u.Hostname() == "" || (u.User == nil && strings.Contains(raw, "@")) {
		return Address{}, errors.New("the broker's URL must look like tcp://HOST:PORT; percent-encode any user name and password in it")
	}
	port, ok := defaultPorts[u.Scheme]
	if !ok {
		return Address{}, fmt.Errorf("the broker's URL must start with tcp://, tls://, ws:// or wss://, not %s://", u.Scheme)
	}
	if u.User != nil {
		password, _ := u.User.Password()
		login.Username, login.Password = u.User.Username(), cmp.Or(password, login.Password)
	}
	if login.TLS != nil && !slices.Contains(secureSchemes, u.Scheme) {
		return Address{}, fmt.Errorf("certificates are set, but %s:// is not encrypted; start the broker's URL with tls:// or wss://", u.Scheme)
	}
	u.User, u.Host = nil, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
	return Address{url: *u, login: login}, nil
}

// String returns the URL without credentials or a query, which may hold a token.
func (a Address) String() string {
	return (&url.URL{Scheme: a.url.Scheme, Host: a.url.Host, Path: a.url.Path}).String()
}

func (a Address) dial(ctx context.Context) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: connectTimeout}
	switch scheme := a.url.Scheme; {
	case scheme == "ws" || scheme == "wss":
		return paho.NewWebsocket(a.url.String(), a.login.TLS, connectTimeout, nil, nil)
	case slices.Contains(secureSchemes, scheme):
		return (&tls.Dialer{NetDialer: dialer, Config: a.login.TLS}).DialContext(ctx, "tcp", a.url.Host)
	default:
		return dialer.DialContext(ctx, "tcp", a.url.Host)
	}
}
