// Package protect loads a secret and the files for TLS, for the command and the libfabric provider alike.
package protect

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"os"

	"github.com/weft/weft/cmd/internal/text"
)

const (
	maxSecret = 64 << 10
	maxPEM    = 64 << 20
)

// UsageError is a mistake in the settings, and not a file that cannot be used.
type UsageError string

func (e UsageError) Error() string { return string(e) }

// Load reads the settings "secret", "secret-file", "tls-cert", "tls-key", "tls-ca" and "tls-name" through get.
// Spell says how the user writes each. The results are nil where nothing asks for them.
func Load(get func(name string) (value string, set bool), spell func(name string) string) ([]byte, *tls.Config, error) {
	s := settings{spell: spell, values: map[string]string{}}
	for _, name := range []string{"secret-file", "tls-cert", "tls-key", "tls-ca"} {
		// An empty value is most often an unset shell variable, and must not turn protection off.
		value, set := get(name)
		if s.values[name] = value; set && value == "" {
			return nil, nil, UsageError(spell(name) + " is empty")
		}
	}
	s.values["tls-name"], _ = get("tls-name")
	secret, err := s.secret(get("secret"))
	if err != nil {
		return nil, nil, err
	}
	config, err := s.tls()
	return secret, config, err
}

type settings struct {
	values map[string]string
	spell  func(string) string
}

func (s settings) secret(value string, set bool) ([]byte, error) {
	secret, source := []byte(value), s.spell("secret")
	if file := s.values["secret-file"]; file != "" {
		var err error
		if secret, err = read(file, maxSecret+1); err != nil {
			return nil, fmt.Errorf("%s: %w", s.spell("secret-file"), err)
		}
		set, source = true, file
	}
	trimmed := bytes.TrimRight(secret, " \t\r\n")
	switch {
	case !set:
		return nil, nil
	case len(trimmed) == 0:
		return nil, UsageError(source + " is empty: put 16 random characters or more in it")
	case len(secret) > maxSecret:
		return nil, UsageError(fmt.Sprintf("%s is too long for a secret: the limit is %d bytes", source, maxSecret))
	}
	return trimmed, nil
}

func (s settings) tls() (*tls.Config, error) {
	cert, key, ca, name := s.values["tls-cert"], s.values["tls-key"], s.values["tls-ca"], s.values["tls-name"]
	if cert+key+ca+name == "" {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS13, ServerName: name}
	switch {
	case cert != "":
		certPEM, err := read(cert, maxPEM)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.spell("tls-cert"), err)
		}
		keyPEM, err := read(cmp.Or(key, cert), maxPEM)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.spell("tls-key"), err)
		}
		pair, err := tls.X509KeyPair(certPEM, keyPEM)
		if err != nil {
			return nil, fmt.Errorf("%s and %s: %w", s.spell("tls-cert"), s.spell("tls-key"), err)
		}
		config.Certificates = []tls.Certificate{pair}
	case key != "":
		return nil, UsageError(s.spell("tls-key") + " needs " + s.spell("tls-cert"))
	}
	if ca == "" {
		return config, nil
	}
	authorities, err := read(ca, maxPEM)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.spell("tls-ca"), err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("%s: %s holds no PEM certificate", s.spell("tls-ca"), ca)
	}
	config.RootCAs, config.ClientCAs, config.ClientAuth = pool, pool, tls.RequireAndVerifyClientCert
	return config, nil
}

// read returns up to limit bytes of a text file.
func read(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(text.Reader(f), limit))
}
