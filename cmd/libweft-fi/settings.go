//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/weft/weft"
	"github.com/weft/weft/cmd/internal/protect"
	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/provider"
)

// settings are libfabric's parameters for weft, which entry.c lists. The defaults suit MPI.
type settings struct {
	config         weft.Config
	options        handshake.Options
	connectTimeout time.Duration
	failures       []error
}

func variable(name string) string {
	return "FI_WEFT_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

func setting(name string) (value string, set bool) {
	c := C.CString(strings.ReplaceAll(name, "-", "_"))
	defer C.free(unsafe.Pointer(c))
	found := C.weft_setting(c)
	return C.GoString(found), found != nil
}

func word(name string) string {
	value, _ := setting(name)
	return strings.TrimSpace(value)
}

func (s *settings) wrong(name, want string) {
	s.failures = append(s.failures, fmt.Errorf("%s is %q: give %s", variable(name), word(name), want))
}

func (s *settings) seconds(name string, usual time.Duration) time.Duration {
	text := cmp.Or(word(name), usual.String())
	d, err := time.ParseDuration(text)
	if err != nil {
		d, err = time.ParseDuration(text + "s")
	}
	if err != nil || d <= 0 {
		s.wrong(name, "a number of seconds above 0")
	}
	return d
}

func readSettings() (*settings, error) {
	s := &settings{options: handshake.Options{Method: handshake.Weft, Options: provider.Options{Retry: 250 * time.Millisecond}}}
	s.connectTimeout = s.seconds("connect_timeout", 30*time.Second)
	s.config = weft.Config{
		Providers:    strings.Fields(strings.ReplaceAll(strings.ToLower(word("providers")), ",", " ")),
		Device:       word("device"),
		NetDirect:    weft.NetDirectConfig{DLL: word("netdirect_dll")},
		PeerTimeout:  s.seconds("peer_timeout", 5*time.Minute),
		CloseTimeout: s.seconds("close_timeout", 10*time.Second),
		Logger:       slog.New(logger{}),
	}
	var err error
	if s.config.MaxBuffered, err = strconv.Atoi(cmp.Or(word("max_buffered"), "268435456")); err != nil || s.config.MaxBuffered <= 0 {
		s.wrong("max_buffered", "a number of bytes from 65536 to 1073741824")
	}
	if s.config.TrafficClass, err = strconv.Atoi(cmp.Or(word("traffic_class"), "0")); err != nil || s.config.TrafficClass>>8 != 0 {
		s.wrong("traffic_class", "a number from 0 to 255")
	}
	if word("retransmit_timeout") != "" {
		s.config.RetransmitTimeout = s.seconds("retransmit_timeout", 0)
	}
	crc := slices.Index([]string{provider.CRCAuto: "auto", provider.CRCOn: "on", provider.CRCOff: "off"}, strings.ToLower(cmp.Or(word("crc"), "auto")))
	if s.options.CRC = provider.CRC(crc); crc < 0 {
		s.wrong("crc", "auto, on or off")
	}
	s.config.Secret, s.config.TLS, err = protect.Load(setting, variable)
	return s, errors.Join(append(s.failures, err)...)
}
