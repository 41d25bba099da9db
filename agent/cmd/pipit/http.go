package main

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"

	"github.com/pipit/pipit/agent"
)

const maxKeyBytes = 1024

type httpSettings struct {
	HTTP       string `name:"http" setting:"" placeholder:"ADDR" help:"Serve OpenAI's API, /healthz and /metrics here, such as 127.0.0.1:8080."`
	APIKey     string `name:"api-key" setting:"" placeholder:"TEXT" help:"Key that HTTP clients must send. Prefer PIPIT_API_KEY or a file: other users can see flags."`
	APIKeyFile string `name:"api-key-file" setting:"" placeholder:"FILE" help:"File that holds that key."`
}

// apply takes the port at once, so that a taken one is reported before any model is loaded.
func (h httpSettings) apply(c *agent.Config) error {
	address, key, err := h.check()
	if err != nil || address == nil {
		return err
	}
	c.HTTP.Key = key
	c.HTTP.Listener, err = net.Listen("tcp", address.String())
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("another program listens on %s; stop it, or give --http another port", h.HTTP)
	}
	if err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	return nil
}

// check returns no address if HTTP is off.
func (h httpSettings) check() (address *net.TCPAddr, key string, err error) {
	if h.HTTP == "" {
		return nil, "", nil
	}
	if address, err = net.ResolveTCPAddr("tcp", h.HTTP); err != nil {
		return nil, "", usagef("--http must be a host and a port, such as 127.0.0.1:8080: %w", err)
	}
	if key, err = h.key(); err == nil && key == "" && !address.IP.IsLoopback() {
		err = usagef("other machines could reach --http %s, so it needs an API key: give --api-key-file or PIPIT_API_KEY, or use 127.0.0.1:%d", h.HTTP, address.Port)
	}
	return address, key, err
}

// key never puts the key in an error.
func (h httpSettings) key() (string, error) {
	switch {
	case h.APIKey != "" && h.APIKeyFile != "":
		return "", usagef("both --api-key and --api-key-file are set, by flag, variable or file; keep one")
	case h.APIKey != "":
		return checkKey(h.APIKey)
	case h.APIKeyFile == "":
		return "", nil
	}
	text, err := readText(h.APIKeyFile, 4*maxKeyBytes)
	if err != nil {
		return "", fmt.Errorf("--api-key-file: %w", err)
	}
	return checkKey(string(text))
}

func checkKey(text string) (string, error) {
	key := strings.TrimSpace(text)
	if key == "" || len(key) > maxKeyBytes || strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", usagef("the API key must be one word of 1 to %d ASCII characters, such as the output of `openssl rand -hex 24`", maxKeyBytes)
	}
	return key, nil
}
