package main

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"aead.dev/minisign"
	"golang.org/x/term"
)

const (
	maxSigningKeyBytes = 4 << 10
	passwordVariable   = "PIPIT_KEY_PASSWORD"
)

type keygenCommand struct {
	Out        string `required:"" placeholder:"NAME" help:"Write NAME.key and NAME.pub."`
	NoPassword bool   `help:"Leave the secret key unencrypted, for automation."`
}

func (c *keygenCommand) Run(a *app) error {
	secretPath, publicPath := c.Out+".key", c.Out+".pub"
	for _, path := range []string{secretPath, publicPath} {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return errors.Join(err, fmt.Errorf("%s exists, and a key is never replaced; choose another --out", path))
		}
	}
	public, secret, err := minisign.GenerateKey(rand.Reader)
	if err != nil {
		return err
	}
	secretText, err := c.seal(secret)
	if err != nil {
		return err
	}
	publicText, _ := public.MarshalText() // it cannot fail
	if err := errors.Join(writeKey(secretPath, secretText, 0o600), writeKey(publicPath, publicText, 0o644)); err != nil {
		return err
	}
	id := fmt.Sprintf("%X", public.ID())
	return a.print(map[string]string{"id": id, "key": secretPath, "pub": publicPath},
		fmt.Sprintf("wrote the key %s: keep %s secret, and give %s to `pipit serve --trust`\n", id, secretPath, publicPath))
}

func (c *keygenCommand) seal(key minisign.PrivateKey) ([]byte, error) {
	if c.NoPassword {
		return key.MarshalText()
	}
	password, err := askPassword("Password for the new key: ", ", or use --no-password")
	if err != nil {
		return nil, err
	}
	if again, err := askPassword("Once more: ", ""); err != nil || again != password || password == "" {
		return nil, errors.Join(err, errors.New("the passwords differ or are empty; for a key without one, use --no-password"))
	}
	return minisign.EncryptKey(password, key)
}

func writeKey(path string, text []byte, mode fs.FileMode) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = f.Write(append(text, '\n'))
	return errors.Join(err, f.Sync(), f.Close())
}

func askPassword(prompt, otherwise string) (string, error) {
	if password := os.Getenv(passwordVariable); password != "" {
		return password, nil
	}
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return "", fmt.Errorf("there is no terminal to ask for the key's password; set %s%s", passwordVariable, otherwise)
	}
	fmt.Fprint(os.Stderr, prompt)
	defer fmt.Fprintln(os.Stderr)
	password, err := term.ReadPassword(int(os.Stdin.Fd()))
	return string(password), err
}

func readKeyFile(path string) ([]byte, error) {
	text, err := readText(path, maxSigningKeyBytes)
	return bytes.TrimSpace(text), err
}

func readPublicKey(path string) (key minisign.PublicKey, err error) {
	text, err := readKeyFile(path)
	if err == nil && key.UnmarshalText(text) != nil {
		err = fmt.Errorf("%s is not a minisign public key; give the NAME.pub that `pipit keygen` wrote", path)
	}
	return key, err
}

func readSecretKey(path string) (key minisign.PrivateKey, err error) {
	text, err := readKeyFile(path)
	if err != nil {
		return key, err
	}
	if !minisign.IsEncrypted(text) {
		if key.UnmarshalText(text) != nil {
			err = fmt.Errorf("%s is not a minisign secret key; give the NAME.key that `pipit keygen` wrote", path)
		}
		return key, err
	}
	password, err := askPassword("Password for "+path+": ", "")
	if err != nil {
		return key, err
	}
	if key, err = minisign.DecryptKey(password, text); err != nil {
		err = fmt.Errorf("the password is wrong for %s, or the file is damaged", path)
	}
	return key, err
}
