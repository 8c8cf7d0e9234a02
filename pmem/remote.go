package pmem

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/weft/weft"
)

// Info describes a Remote.
type Info struct {
	Size int64 // of the server's file, in bytes
	Kind Kind  // what holds it
	// FlushMethod is how a persistent flush is done: "cpu" for the server's
	// processor, "read-after-write", or "native" for an adapter's flush. It is
	// empty if such flushes are refused.
	FlushMethod string
	// DataOffset is where a librpma server says that its clients' data starts.
	// Offsets still count from the start of its region.
	DataOffset int64
	Conn       weft.ConnInfo // the connection to the server
}

// Remote is a connection to a server's File. It never reconnects.
//
// When a call returns, its buffer is the caller's again. Cancelling works as on a
// [weft.Conn].
type Remote struct {
	conn     *weft.Conn
	ctx      context.Context
	region   weft.RemoteRegion
	info     Info
	refusal  error       // why persistent flushes are refused
	noLog    error       // why the server cannot keep a log
	rpma     *rpmaRemote // nil on WireWeft
	claimant claimant
	tenancy  tenancy
	marker   marker
	batches  batches
}

// Dial connects to the server at addr, which is "host:port".
func Dial(ctx context.Context, d *weft.Domain, addr string, cfg *Config) (*Remote, error) {
	resolved, connCfg, err := cfg.resolve()
	if err != nil {
		return nil, fmt.Errorf("pmem: dial %s: %w", addr, err)
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(resolved.DialTimeout, 10*time.Second))
	defer cancel()
	conn, err := d.Dial(ctx, addr, connCfg)
	if err != nil {
		return nil, err
	}
	r := &Remote{conn: conn, info: Info{Conn: conn.Info()}, marker: marker{turn: make(chan struct{}, 1)}}
	if resolved.Wire == weft.WirePlain {
		err = r.meetRPMA(resolved.FlushMessages)
		r.noLog = failure(errors.ErrUnsupported, "librpma's wire cannot carry a log; use WireWeft on both sides")
	} else {
		err = r.meet(ctx)
	}
	if err != nil {
		conn.Abort()
		return nil, fmt.Errorf("pmem: dial %s: %w", addr, err)
	}
	r.info.Size, r.batches.domain = r.region.Len(), d
	var end context.CancelCauseFunc
	r.ctx, end = context.WithCancelCause(context.Background())
	context.AfterFunc(conn.Context(), func() { end(r.whyEnded()) })
	return r, nil
}

func (r *Remote) meet(ctx context.Context) (err error) {
	var version byte
	if version, r.info.Kind, r.region, err = parseOffer(r.info.Conn.PeerData); version < logVersion {
		r.noLog = failure(errors.ErrUnsupported, "the server speaks version %d, and a log needs version %d; upgrade the server", version, logVersion)
	}
	switch {
	case err != nil:
	case r.region.Access()&weft.RemoteFlush == 0:
		r.refusal = failure(weft.ErrAccess, "the server's file is read-only")
	case r.info.Kind == Volatile:
		r.refusal = failure(errors.ErrUnsupported, "the server's memory is volatile; serve a file on a disk or on persistent memory")
	case r.info.Kind == Ordinary: // always hosted; and asking would wait for a sync under way
		r.info.FlushMethod = byCPU
	default:
		r.info.FlushMethod, err = r.conn.FlushMethod(ctx, r.region)
	}
	return err
}

// Info describes the server's file and the connection.
func (r *Remote) Info() Info { return r.info }

// Context returns a context that ends with the connection. context.Cause says why,
// as for [weft.Conn.Context], or matches [ErrFenced].
func (r *Remote) Context() context.Context { return r.ctx }

// Read fills p from offset off. It sees all earlier writes on this connection.
func (r *Remote) Read(ctx context.Context, p []byte, off int64) error {
	return r.explain(r.conn.Read(ctx, p, r.region, off))
}

// Write copies p to offset off. On return the bytes are visible there, and not yet
// durable. A librpma region that cannot be read shows them only after a Flush.
func (r *Remote) Write(ctx context.Context, p []byte, off int64) error {
	return r.explain(r.conn.Write(ctx, p, r.region, off))
}

// Store64 stores v at off, a multiple of 8, after all earlier flushes are done. No
// read of that word and no power cut finds it half written. It is durable only after
// a flush of its own.
func (r *Remote) Store64(ctx context.Context, off int64, v uint64) error {
	return r.explain(r.conn.Store64(ctx, r.region, off, v))
}

// Flush returns nil once this connection's earlier writes to the n bytes at off
// are visible, for [weft.Delivered], or will survive a power cut, for
// [weft.Persistent]. It never settles for less than it is asked.
//
// An error that matches [weft.ErrNotDurable] means that the flush was refused or the
// server's sync failed. After any other, the outcome is unknown.
func (r *Remote) Flush(ctx context.Context, off, n int64, l weft.Level) error {
	if err := r.checkFlush(off, n, l); err != nil {
		return err
	}
	if r.rpma == nil {
		return r.outcome(r.conn.Flush(ctx, r.region, off, n, l))
	}
	return r.flushRPMA(ctx, off, n, l)
}

func (r *Remote) checkFlush(off, n int64, l weft.Level) error {
	err := checkRange(off, n, r.info.Size)
	switch {
	case err != nil:
	case l == weft.Persistent:
		err = r.refusal
	case l != weft.Delivered:
		err = failure(weft.ErrRange, "the level is neither Delivered nor Persistent")
	case r.rpma != nil:
		err = r.rpma.checkVisibility()
	}
	if err != nil {
		return r.flushError(notDurable(err))
	}
	return nil
}

// outcome makes the error of a flush say what is known about its data.
func (r *Remote) outcome(err error) error {
	const unknown = "whether the data is durable is unknown" // package weft says so itself, of a flush that it began
	switch cause := r.explain(err); {
	case err == nil, errors.Is(cause, weft.ErrNotDurable), strings.Contains(cause.Error(), unknown):
		return cause
	case errors.Is(err, weft.ErrNotDurable):
		return fmt.Errorf("pmem: %w", notDurable(cause))
	default:
		return fmt.Errorf("pmem: %s: %w", unknown, cause)
	}
}

func (r *Remote) flushError(err error) error {
	return fmt.Errorf("pmem: flush (peer %v, over %s): %w", r.info.Conn.RemoteAddr, r.info.Conn.Provider, err)
}

// WriteDurable is Write and a persistent Flush of the same bytes, in one round
// trip. Its errors are Flush's. If the flush is refused, nothing is written.
func (r *Remote) WriteDurable(ctx context.Context, p []byte, off int64) error {
	return r.writeFlush(ctx, piece{p, off})
}

// ReadDurable copies the n bytes at off to offset at of a local file. On return they
// are durable there. If dst cannot hold or persist them, nothing is read.
func (r *Remote) ReadDurable(ctx context.Context, dst *File, at, off, n int64) error {
	err := dst.checkPersist(at, n)
	if err == nil {
		err = dst.use()
	}
	if err != nil {
		return fmt.Errorf("pmem: read into %s: %w", dst.name, notDurable(err))
	}
	defer dst.done()
	if err := checkRange(off, n, r.info.Size); err != nil {
		return fmt.Errorf("pmem: read into %s: %w", dst.name, err)
	}
	// Not straight into the mapping, where a page that fails would kill the process.
	buf := make([]byte, min(n, copyChunk))
	for done := int64(0); done < n; done += copyChunk {
		p := buf[:min(n-done, copyChunk)]
		if err := r.Read(ctx, p, off+done); err != nil {
			return err
		}
		if faults(func() { copy(dst.data[at+done:], p) }) {
			_ = dst.fail(errFault)
			break
		}
	}
	return dst.Persist(at, n)
}

// Close ends the connection as [weft.Conn.Close] does. It flushes nothing.
func (r *Remote) Close() error {
	err := r.conn.Close()
	r.batches.close()
	return err
}
