// Package frames streams large buffers, such as video frames, from one program to
// others. A frame is filled in place, written one-sidedly into a slot of the
// receiver's memory, and used there. In the steady state nothing is allocated.
//
// The sender loops over [Sender.Next] and [Sender.Send], and the receiver over
// [Receiver.Recv] and [Frame.Release]. Either may start first, and either may be
// restarted. Every method is safe for concurrent use. docs/frames.md is the guide.
//
// Frames live in the memory of their [weft.Domain], and must not be touched once
// that is closed.
package frames

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"
	"unicode/utf8"

	"github.com/weft/weft"
)

// MaxMeta is the most bytes in a Frame.Meta.
const MaxMeta = maxMessage - messageSize - 8

// ErrPeerFailed means that the other side ended the stream with CloseWithError. The
// error's text includes its reason.
var ErrPeerFailed = errors.New("the other side failed")

const (
	maxName      = 64
	maxTargets   = 16
	defaultSize  = 8 << 20 // holds 1920x1080 at four bytes a pixel
	maxSize      = 1 << 30
	defaultSlots = 4
	maxSlots     = 64 // a set of slots is one word

	// maxAdopted is the most that a sender can make a receiver allocate for a slot.
	maxAdopted = 256 << 20

	defaultCloseTimeout = 10 * time.Second
)

// Config configures a Sender or a Receiver. Nil and the zero value work.
type Config struct {
	// MaxSize is the longest frame in bytes, up to 1 GiB. A receiver refuses a sender
	// whose MaxSize is above its own. On a receiver, zero means the sender's, up to
	// 256 MiB. On a sender it means 8 MiB, or the receiver's if that is less.
	MaxSize int
	// Slots is how many frames this side has room for, up to 64; the default is 4.
	// The two sides need not agree.
	Slots int
	// Lossless makes a sender wait for its receiver in Next. By default the newest
	// frame wins: it replaces any that is still waiting, on either side. A receiver
	// follows its sender; with Lossless set it refuses one that is not.
	Lossless bool
	// Confirm makes a receiver count a lossless frame as delivered at [Frame.Confirm],
	// and not when Recv returns it. Until then the sender keeps the frame for the next
	// receiver, and its Flush and Close wait. Its Close also waits until Recv has given
	// io.EOF and is called again, or the Receiver is closed, so that a failure to finish
	// the file can still reach it.
	Confirm bool
	// Name names a sender's stream, in up to 64 bytes of UTF-8. A receiver with a Name
	// refuses every other stream.
	Name string
	// Exclusive keeps a receiver with its sender until the stream has ended, even if
	// the connection is lost. Only a restart of that sender may go on in its place: one
	// with the same Name, or if there is none the same IP address, that did not run
	// beside it. Any other waits until Recv is called again after the end.
	Exclusive bool
	// VariableSize, on a sender, tells receivers that frames differ in size by nature,
	// as compressed pictures do. It only sets [Stream.VariableSize].
	VariableSize bool
	// CloseTimeout is how long Sender.Close waits with no byte moving. The default
	// is 10 s for a lossless receiver, and 1 s for any other.
	CloseTimeout time.Duration
	// OnLatency, on either side, is told how long each delivered frame took: from
	// Send until the sender heard that it was delivered, all on the sender's clock.
	// It runs on the connection's goroutine, so it must be quick and not call Close.
	OnLatency func(seq uint64, latency time.Duration)
	// Logger is told of connections made, lost and refused. The default is
	// slog.Default().
	Logger *slog.Logger
}

// checked returns a copy of c with all defaults but those of MaxSize and CloseTimeout filled in.
func (c *Config) checked() (Config, error) {
	cfg := *cmp.Or(c, &Config{})
	switch {
	case cfg.MaxSize < 0 || cfg.MaxSize > maxSize:
		return cfg, fmt.Errorf("frames: Config.MaxSize is %d: %w; choose up to 1 GiB", cfg.MaxSize, weft.ErrRange)
	case cfg.Slots < 0 || cfg.Slots > maxSlots:
		return cfg, fmt.Errorf("frames: Config.Slots is %d: %w; choose up to %d", cfg.Slots, weft.ErrRange, maxSlots)
	case cfg.CloseTimeout < 0:
		return cfg, fmt.Errorf("frames: Config.CloseTimeout is negative: %w; leave it zero for the default", weft.ErrRange)
	case !validName(cfg.Name):
		return cfg, fmt.Errorf("frames: Config.Name is %.80q: %w; choose up to %d bytes of UTF-8", cfg.Name, weft.ErrRange, maxName)
	}
	cfg.Slots = cmp.Or(cfg.Slots, defaultSlots)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	return cfg, nil
}

func validName(name string) bool { return len(name) <= maxName && utf8.ValidString(name) }

// Stream describes one Sender to a receiver. A sender that has restarted is a new Stream.
type Stream struct {
	// ID is the Sender's own, chosen at random. Every receiver sees the same.
	ID uint64
	// Name, Lossless and VariableSize are as the sender set them for this receiver.
	Name                   string
	Lossless, VariableSize bool
	// From is where its first connection came from.
	From net.Addr
}

// Frame is a buffer on loan from a Sender or a Receiver.
type Frame struct {
	// Data is the caller's until Release, or until Send accepts the frame.
	Data []byte
	// Meta is up to MaxMeta bytes of the caller's own, such as a timecode. Next gives
	// it empty, with room to append to, and Send copies it. It is valid as long as Data.
	Meta []byte
	// Seq counts a sender's frames from 0. Send assigns it; Next gives the number
	// that the frame will have if frames are sent in the order that they were taken.
	Seq uint64
	// Missed is how many frames were lost just before this one. It leaves out those
	// that an earlier receiver got.
	Missed uint64
	// Time is on the sender's clock: what it set, or else the time of Send.
	Time time.Time
	// Stream is the same pointer for all frames from one Sender. It is nil on a sender.
	Stream *Stream

	slot    *slot
	loan    uint64
	receipt receipt
}

// Confirm tells the sender that the frame is safe, for instance because it has been
// written out. It does nothing unless the receiver has Config.Confirm and the stream
// is lossless. Frames may be confirmed in any order, and before or after Release, but
// not after Receiver.Close. A sender stalls once its Slots frames are unconfirmed.
func (f Frame) Confirm() {
	if c := f.receipt; c.stream != nil {
		c.r.confirm(c)
	}
}

// Release gives the frame's buffer back: a received one to be written again, and
// one from Next unsent. Until then it is never overwritten, not even across a
// reconnection or after Close. Release does not wait for the peer, and does nothing
// for a frame that has been released or sent.
func (f Frame) Release() {
	if f.slot != nil {
		f.slot.pool.owner.release(f)
	}
}

// Stats is the state of a Sender or a Receiver.
type Stats struct {
	// Sent counts the frames that Send has accepted. It is zero on a receiver.
	Sent uint64
	// Delivered counts the frames that Recv has returned, or with Config.Confirm that
	// were confirmed, and Dropped those that never will be. A sender's lag behind its
	// receiver's. Once it is closed they add up to Sent, with the frames that wait in
	// the receiver's slots as delivered, and any of which it has had no word as dropped.
	Delivered, Dropped uint64
	// Connects counts the connections made so far.
	Connects uint64
	// Provider carries the latest connection.
	Provider string
	// Stream is a receiver's latest sender, or nil.
	Stream *Stream
	// Connected says whether there is a connection now. If not, Err says why the
	// last one, or the last attempt, failed.
	Connected bool
	Err       error
}

var (
	errClosed       = fmt.Errorf("frames: closed: %w", net.ErrClosed)
	errDomainClosed = fmt.Errorf("frames: the domain is closed: %w", net.ErrClosed)
	errNotOnLoan    = errors.New("frames: send: the frame is not from this sender's Next, or has been sent or released")
)

// signal wakes one waiter on ch, which has room for one, now or when it comes.
func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
