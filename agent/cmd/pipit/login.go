package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"strings"

	"github.com/pipit/pipit/agent/broker"
)

const maxSecretBytes = 4 << 20 // holds a system's whole bundle of authorities

// login is the flags of every command that connects to a broker.
type login struct {
	Username     string `setting:"" placeholder:"NAME" help:"User name at the broker."`
	Password     string `setting:"" xor:"password" placeholder:"TEXT" help:"Its password. Prefer --password-file: other users can see flags."`
	PasswordFile string `setting:"" xor:"password" placeholder:"FILE" help:"A file that holds the password."`
	CAFile       string `name:"ca-file" setting:"" placeholder:"FILE" help:"PEM authorities to trust for the broker (default: the system's)."`
	CertFile     string `setting:"" placeholder:"FILE" help:"PEM client certificate."`
	KeyFile      string `setting:"" placeholder:"FILE" help:"Its PEM private key, unencrypted."`
}

// address returns a broker's URL with the credentials.
func (l login) address(url string) (broker.Address, error) {
	credentials, err := l.credentials()
	if err != nil {
		return broker.Address{}, err
	}
	address, err := broker.ParseAddress(url, credentials)
	if err != nil {
		return address, usageError{err}
	}
	return address, nil
}

// credentials reads the files that the flags name.
func (l login) credentials() (c broker.Credentials, err error) {
	c.Username = l.Username
	if c.Password, err = l.password(); err != nil || l.CAFile+l.CertFile+l.KeyFile == "" {
		return c, err
	}
	c.TLS = &tls.Config{}
	if c.TLS.RootCAs, err = l.authorities(); err != nil {
		return c, err
	}
	c.TLS.Certificates, err = l.certificates()
	return c, err
}

func (l login) password() (string, error) {
	if l.PasswordFile == "" {
		return l.Password, nil
	}
	text, err := readText(l.PasswordFile, maxSecretBytes)
	if err != nil {
		return "", fmt.Errorf("--password-file: %w", err)
	}
	password := strings.Trim(string(text), "\r\n")
	if password == "" || strings.Contains(password, "\n") {
		return "", fmt.Errorf("--password-file: %s must hold the password alone, on one line", l.PasswordFile)
	}
	return password, nil
}

func (l login) authorities() (*x509.CertPool, error) {
	if l.CAFile == "" {
		return nil, nil
	}
	text, err := readText(l.CAFile, maxSecretBytes)
	if err != nil {
		return nil, fmt.Errorf("--ca-file: %w", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("--ca-file: %s holds no PEM certificate", l.CAFile)
	}
	return pool, nil
}

func (l login) certificates() ([]tls.Certificate, error) {
	if (l.CertFile == "") != (l.KeyFile == "") {
		return nil, usagef("--cert-file and --key-file go together; they may name one file")
	}
	if l.CertFile == "" {
		return nil, nil
	}
	certificate, err := readText(l.CertFile, maxSecretBytes)
	if err != nil {
		return nil, fmt.Errorf("--cert-file: %w", err)
	}
	key, err := readText(l.KeyFile, maxSecretBytes)
	if err != nil {
		return nil, fmt.Errorf("--key-file: %w", err)
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil, fmt.Errorf("--cert-file and --key-file must be a PEM certificate and its unencrypted key: %w", err)
	}
	return []tls.Certificate{pair}, nil
}
