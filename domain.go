package weft

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/progress"
)

// Config configures a Domain. The zero value works.
type Config struct {
	// Providers lists what may carry data, best first: "shm", "verbs",
	// "netdirect", "iwarp". Nil means all that work here. Two weft programs always
	// meet over TCP; if "iwarp" is left out, they may not stay there.
	Providers []string
	// Device names the adapter. By default it is one that shares a network with the peer's.
	// A NetworkDirect adapter is named by one of its IP addresses.
	Device string
	// TrafficClass is the IP traffic class of a verbs adapter's packets, from 0 to 255: four
	// times the DSCP, plus the ECN bits. It picks the lossless class of a RoCE network. Zero
	// leaves it to the system, and on the accepting side to the dialer.
	TrafficClass int
	// RetransmitTimeout is how long an InfiniBand or RoCE adapter waits before it sends a packet again,
	// rounded up to 4.096 µs times a power of two. After 7 tries the peer is lost. Zero leaves it to the system.
	RetransmitTimeout time.Duration
	// NetDirect has the settings of the "netdirect" provider, on Windows.
	NetDirect NetDirectConfig
	// Secret, if set, is what peers must prove that they hold, before they can reach
	// a region or an adapter. It does not encrypt. Use 16 random bytes or more.
	// Open copies it.
	Secret []byte
	// TLS, if set, puts every connection inside TLS 1.3, and so keeps it on "iwarp".
	// It serves for dialling and for listening. An empty ServerName means the host dialled,
	// which for an Endpoint is always an IP address.
	TLS *tls.Config
	// PeerTimeout is how soon a silent peer is reported lost. The default is 10 s.
	PeerTimeout time.Duration
	// CloseTimeout is how long Conn.Close waits with nothing moving. The default is
	// PeerTimeout.
	CloseTimeout time.Duration
	// Spin is how long a wait polls with nothing moving before it parks. The
	// default is 100 µs; a negative value never spins. Waits stop spinning by
	// themselves where it does not pay.
	Spin time.Duration
	// MaxBuffered caps the memory held per peer for messages not yet received,
	// from 64 KiB to 1 GiB. By default it is 1 MiB, and 16 MiB while a peer on
	// another machine sends over TCP and the program keeps up.
	MaxBuffered int
	// Logger gets warnings, such as a client that failed to connect, and debug
	// events. The default is slog.Default().
	Logger *slog.Logger
}

// NetDirectConfig configures the "netdirect" provider. The zero value works.
type NetDirectConfig struct {
	// DLL is the path of a NetworkDirect provider, to use in place of those in the
	// Winsock catalog. Loading it runs its code.
	DLL string
	// HostOrderTokens is for a driver whose remote tokens are in host byte order,
	// and not network order. The sign of one is that writes and reads work between
	// Windows machines, and are refused between Windows and Linux.
	HostOrderTokens bool
}

// Domain owns regions, connections and completion queues. Any peer connected to
// a domain can use any of its regions for which it holds a RemoteRegion.
type Domain struct {
	host   link.Host
	shares bool            // some provider can map regions into a peer
	ctx    context.Context // ends when Close begins
	stop   context.CancelFunc
	busy   sync.WaitGroup // calls that are using a provider

	mu       sync.Mutex
	children map[io.Closer]struct{}
	regions  map[*memory.Region]*Region // those of the children
	closing  sync.Once
}

func init() { link.HostOf = func(d any) *link.Host { return &d.(*Domain).host } }

// Open opens a domain. A provider that does not work here is an error only if no
// other may be used; Domain.Providers says why.
func Open(cfg Config) (*Domain, error) {
	d := &Domain{children: map[io.Closer]struct{}{}, regions: map[*memory.Region]*Region{}}
	h := &d.host
	h.ID, h.Regions = memory.Random()|1, memory.NewTable()
	h.PeerTimeout = cmp.Or(cfg.PeerTimeout, 10*time.Second)
	h.CloseTimeout = cmp.Or(cfg.CloseTimeout, h.PeerTimeout)
	h.Spin = cmp.Or(cfg.Spin, progress.DefaultSpin)
	h.Window, h.Widest = cmp.Or(cfg.MaxBuffered, 1<<20), cmp.Or(cfg.MaxBuffered, inbox.WideWindow)
	h.Logger = cmp.Or(cfg.Logger, slog.Default())
	h.Secret, h.TLS = bytes.Clone(cfg.Secret), cfg.TLS != nil
	var err error
	switch {
	case h.Secret != nil && len(h.Secret) == 0:
		err = errs.New(ErrAuth, "give some bytes, or nil for no secret", "Config.Secret is empty")
	case h.PeerTimeout < 0 || h.CloseTimeout < 0:
		err = errs.New(ErrRange, "leave it zero for the default", "Config.PeerTimeout or CloseTimeout is negative")
	case cfg.TrafficClass < 0 || cfg.TrafficClass > 255:
		err = errs.New(ErrRange, "choose from 0 to 255", "Config.TrafficClass is %d", cfg.TrafficClass)
	case cfg.RetransmitTimeout != 0 && (cfg.RetransmitTimeout < 8*time.Microsecond || cfg.RetransmitTimeout > time.Minute):
		err = errs.New(ErrRange, "choose from 8 µs to a minute", "Config.RetransmitTimeout is %v", cfg.RetransmitTimeout)
	case h.Window < inbox.MinWindow || h.Window > inbox.MaxWindow:
		err = errs.New(ErrRange, "choose from 64 KiB to 1 GiB", "Config.MaxBuffered is %d", h.Window)
	default:
		err = d.openProviders(cfg)
	}
	if err != nil {
		return nil, &errs.OpError{Op: "open", Err: err}
	}
	h.Init()
	d.ctx, d.stop = context.WithCancel(context.Background())
	return d, nil
}

// Close closes the domain's listeners, endpoints, connections, completion queues
// and regions, in that order, and returns their errors. The memory of its allocated
// regions is then gone.
func (d *Domain) Close() (err error) {
	d.closing.Do(func() {
		d.mu.Lock()
		d.stop()
		d.mu.Unlock()
		d.busy.Wait()
		failures := closeAll[*Listener](d)
		failures = append(failures, closeAll[*Endpoint](d)...)
		failures = append(failures, d.host.Close()...)
		failures = append(failures, closeAll[*CQ](d)...)
		failures = append(failures, closeAll[*Region](d)...)
		err = errors.Join(append(failures, d.closeProviders())...)
	})
	return err
}

func closeAll[T io.Closer](d *Domain) (failures []error) {
	d.mu.Lock()
	children := slices.Collect(maps.Keys(d.children))
	d.mu.Unlock()
	for _, c := range children {
		if c, ok := c.(T); ok {
			failures = append(failures, c.Close())
		}
	}
	return failures
}

// enter holds Close off until d.busy.Done, or fails if it has begun.
func (d *Domain) enter(op string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx.Err() != nil {
		return &errs.OpError{Op: op, Err: link.ErrHostClosed}
	}
	d.busy.Add(1)
	return nil
}

func (d *Domain) adopt(c io.Closer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.children[c] = struct{}{}
	if r, ok := c.(*Region); ok {
		d.regions[r.r] = r
	}
}

func (d *Domain) disown(c io.Closer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.children, c)
	if r, ok := c.(*Region); ok {
		delete(d.regions, r.r)
	}
}
