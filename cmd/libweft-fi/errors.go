//go:build libfabric

package main

// #include "provider.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"syscall"
	"unsafe"

	"github.com/weft/weft/internal/errs"
)

// codes gives each cause its number: that of the first which it matches.
var codes = []struct {
	cause error
	code  C.int
}{
	{errInvalid, C.FI_EINVAL}, {errs.ErrEmpty, C.FI_ENOMSG}, {errs.ErrTruncated, C.FI_ETRUNC}, {errs.ErrAccess, C.FI_EACCES}, {errs.ErrRange, C.FI_EACCES},
	{errs.ErrAuth, C.FI_EACCES}, {errs.ErrRejected, C.FI_ECONNREFUSED}, {errs.ErrWire, C.FI_ECONNABORTED},
	{errs.ErrMemlock, C.FI_ENOMEM}, {errs.ErrFull, C.FI_ENOSPC}, {errors.ErrUnsupported, C.FI_ENOSYS},
	{errRefused, C.FI_ECONNREFUSED}, {errInUse, C.FI_EADDRINUSE}, {errNoAddress, C.FI_EADDRNOTAVAIL}, {syscall.EACCES, C.FI_EACCES},
	{errs.ErrPeerLost, C.FI_ECONNRESET}, {context.DeadlineExceeded, C.FI_ETIMEDOUT}, {errCancelled, C.FI_ECANCELED},
	{io.EOF, C.FI_ENOTCONN}, {net.ErrClosed, C.FI_ENOTCONN}, {syscall.EHOSTUNREACH, C.FI_EHOSTUNREACH}, {syscall.ENETUNREACH, C.FI_ENETUNREACH},
}

// errCancelled is for what the program itself has ended. A message that its sender withdrew is an error of another kind.
var errCancelled = errors.New("the receive was cancelled")

var errInvalid = errors.New("invalid argument")

func codeOf(err error) C.int {
	for _, c := range codes {
		if errors.Is(err, c.cause) {
			return c.code
		}
	}
	return C.FI_EIO
}

// inC puts the remedies that weft has for Go programs in the terms of C programs.
var inC = strings.NewReplacer(
	"Config.PeerTimeout", "FI_WEFT_PEER_TIMEOUT", "Config.CloseTimeout", "FI_WEFT_CLOSE_TIMEOUT", "Config.MaxBuffered", "FI_WEFT_MAX_BUFFERED",
	"Config.Providers", "FI_WEFT_PROVIDERS", "Config.Device", "FI_WEFT_DEVICE", "Config.Secret", "FI_WEFT_SECRET",
	"Config.NetDirect.DLL (--netdirect-dll)", "FI_WEFT_NETDIRECT_DLL", "Config.NetDirect.DLL", "FI_WEFT_NETDIRECT_DLL",
	"the authorities and name in Config.TLS", "FI_WEFT_TLS_CA and FI_WEFT_TLS_NAME", "Config.TLS.Certificates", "FI_WEFT_TLS_CERT", "Config.TLS", "FI_WEFT_TLS_CERT",
	", or RecvFunc", "", "new RemoteRegion", "new key", ", crashed or called Abort; dial again", " or crashed", "|RemoteAtomic", "",
	"RemoteRead", "FI_REMOTE_READ", "RemoteWrite", "FI_REMOTE_WRITE", "grants Local", "grants nothing",
	"use Endpoint on both sides, or Dial and Listen", "use FI_EP_RDM on both sides, or FI_EP_MSG", "an Endpoint", "FI_EP_RDM",
	"call Accept", "call fi_accept", "calls Accept", "calls fi_accept", "; to follow the address, use Endpoint.Peer", "",
	"dial with ConnConfig.Wire set to WirePlain", "run the peer on weft too", "dial with ConnConfig.Wire set to WireLibfabric", "run the peer on WireWeft",
	"to serve it, listen with ConnConfig.Wire set to WirePlain", "run the client on weft too",
)

func textOf(err error) string {
	if err == io.EOF { //nolint:errorlint // this very value, which has no words of its own
		return "weft: receive: the peer has closed the connection"
	}
	return inC.Replace(err.Error())
}

// logText writes to libfabric's log.
func logText(level C.enum_fi_log_level, text string) {
	if C.weft_logs(level) {
		c := C.CString(text)
		defer C.free(unsafe.Pointer(c))
		C.weft_log(level, c)
	}
}

// refuse logs why a call fails, and returns its result.
func refuse(code C.int, format string, args ...any) C.int {
	logText(C.FI_LOG_WARN, fmt.Sprintf(format, args...))
	return -code
}

func fail(err error) C.int { return refuse(codeOf(err), "%s", textOf(err)) }

// logger gives libfabric's log weft's warnings, and its debug events as information.
type logger struct{ attrs string }

func levelOf(l slog.Level) C.enum_fi_log_level {
	if l >= slog.LevelWarn {
		return C.FI_LOG_WARN
	}
	return C.FI_LOG_INFO
}

func (logger) Enabled(_ context.Context, l slog.Level) bool { return bool(C.weft_logs(levelOf(l))) }
func (l logger) WithGroup(string) slog.Handler              { return l }

func (l logger) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, a := range attrs {
		l.attrs += " " + a.String()
	}
	return l
}

func (l logger) Handle(_ context.Context, r slog.Record) error {
	for a := range r.Attrs {
		l.attrs += " " + a.String()
	}
	logText(levelOf(r.Level), inC.Replace(r.Message+l.attrs))
	return nil
}

// reasons keeps the words of a queue's latest errors, each under the prov_errno that it was given. They are
// not copied to a program's own err_data, since many programs leave that field unset.
type reasons struct {
	count int
	texts [32]string
	shown *[C.WEFT_ERR_DATA]byte // in C's memory
}

// A prov_errno is from here up, clear of the numbers that fi_strerror knows.
const firstReason, maxReasons = 1 << 20, 1 << 30

func (r *reasons) add(text string) (number C.int) {
	r.count = (r.count + 1) % maxReasons
	r.texts[r.count%len(r.texts)] = text
	return C.int(firstReason + r.count)
}

// show returns text as C has it, until the next call.
func (r *reasons) show(text string) []byte {
	if r.shown == nil {
		r.shown = (*[C.WEFT_ERR_DATA]byte)(C.malloc(C.WEFT_ERR_DATA))
	}
	return r.shown[:giveText(text, r.shown[:])]
}

// explain is fi_cq_strerror and fi_eq_strerror.
func (r *reasons) explain(number C.int, buf *C.char, n C.size_t) *C.char {
	text := "weft: later errors have taken the place of this one's cause, which is in the log at FI_LOG_LEVEL=warn"
	if at := int(number) - firstReason; at < 0 {
		text = C.GoString(C.fi_strerror(max(number, -number)))
	} else if (r.count-at+maxReasons)%maxReasons < len(r.texts) {
		text = r.texts[at%len(r.texts)]
	}
	if buf == nil || n == 0 {
		return (*C.char)(unsafe.Pointer(&r.show(text)[0]))
	}
	giveText(text, bytesAt(unsafe.Pointer(buf), n))
	return buf
}

func (r *reasons) free() { C.free(unsafe.Pointer(r.shown)) }
