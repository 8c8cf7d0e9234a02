package pmem

import (
	"cmp"
	"errors"
	"log/slog"
	"time"

	"github.com/weft/weft"
)

// Config configures Listen or Dial. Nil and the zero value work.
type Config struct {
	// Wire is weft.WireWeft, or weft.WirePlain to speak as librpma does. Both ends
	// must choose the same.
	Wire weft.Wire
	// DialTimeout limits Dial, as its context does. The default is 10 s.
	DialTimeout time.Duration
	// DirectWrite, for Listen, declares that what an adapter writes to this
	// machine's persistent memory is durable on arrival, so that a flush need not
	// wait for its processor. It applies only where an adapter writes to DAX.
	// Nothing can verify it, and a false claim loses data in a power cut.
	DirectWrite bool
	// FlushMessages, for Dial on WirePlain, declares that the server answers
	// librpma's flush requests (GPSPM), as Listen does. Its descriptors do not say.
	FlushMessages bool
	// DataOffset, for Listen on WirePlain, tells clients where their data starts.
	DataOffset uint16
	// Logger gets a server's warnings. The default is slog.Default().
	Logger *slog.Logger
}

// resolve returns a copy of c with its defaults, and how to connect under it.
func (c *Config) resolve() (Config, *weft.ConnConfig, error) {
	cfg := *cmp.Or(c, &Config{})
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	conn := &weft.ConnConfig{Wire: cfg.Wire, DialTimeout: cfg.DialTimeout}
	switch cfg.Wire { // any other is refused
	case weft.WireWeft:
		conn.Data = appendGreeting(nil, helloVersion)
	case weft.WirePlain:
		conn.Receives, conn.MaxMessage = rpmaReceives, rpmaMaxMessage
	default:
		return cfg, nil, failure(errors.ErrUnsupported, "Config.Wire is %v; use WireWeft, or WirePlain for librpma", cfg.Wire)
	}
	return cfg, conn, nil
}
