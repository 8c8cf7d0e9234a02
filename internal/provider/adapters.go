package provider

import (
	"errors"
	"net/netip"

	"github.com/weft/weft/internal/memory"
)

// Pinner is a Provider of RDMA adapters, which must be told about memory in advance.
type Pinner interface {
	// Pin registers r with the adapter that is in use, or else with the first, and returns how a
	// peer of that adapter names r's first byte. After an error r is served as a hosted region.
	// It clears r.AdapterAtomics unless the adapter will do them.
	Pin(r *memory.Region) (Target, error)
	// Unpin undoes every registration of r, if there is any. No local work uses r
	// any more; on return no peer can reach it through this provider.
	Unpin(r *memory.Region)
	// Networks lists the addresses of the active adapters that the domain may use.
	Networks() []Network
}

// Network is one address of an adapter.
type Network struct {
	Addr netip.Prefix `json:"addr"` // with the length of its network's prefix
	Kind Fabric       `json:"kind,omitempty"`
}

// Fabric is a kind of adapter. Two of different kinds cannot connect. It is "" if the driver does not tell.
type Fabric string

// The kinds.
const (
	InfiniBand Fabric = "infiniband"
	RoCE       Fabric = "roce"
	IWARP      Fabric = "iwarp"
)

// Adapter is a QP on an RDMA adapter.
//
// It registers memory on other goroutines, so that its owner's lock is never held for that.
// A call that has to wait for one counts as a Post that found no room.
type Adapter interface {
	Granter
	Extender

	// Pinning starts to register r with this QP's adapter, if that is yet to be tried, and
	// reports whether it is under way. Grant fails meanwhile.
	Pinning(r *memory.Region) bool
	// Offers says what else the peer may do with a region that has been granted.
	Offers(r *memory.Region) Offers
	// Introduce returns what a weft peer's Meet is to be given, before any work is posted.
	Introduce() Introduction
	Meet(peer Introduction)
	// Proves reports whether Post takes Prove.
	Proves() bool
	// WriteNow queues a write of a copy of b, which nothing will complete. It reports false if b is
	// too long for that, or there is no room.
	WriteNow(b []byte, t Target) bool

	// Lend opens buf, which is not empty, to reads or to writes, under an id that no other loan has.
	// After ErrLater it is to be called again with the same arguments. The adapter may open buf to its
	// domain's other peers too. Between weft programs there is then room for a short packet, to tell the peer.
	// A loan ends in a Recall, in Hide or in Close.
	Lend(id uint32, buf []byte, access memory.Access) (Target, error)
	// Pays reports whether a loan of buf beats packets.
	Pays(buf []byte) bool
	// Hide ends a loan at once, if there is one. It may be called from the Sink. Once a weft peer has been
	// told of the loan, that may cost the connection.
	Hide(id uint32)

	// Counts returns what has been done since the last call.
	Counts() Counts
	// Stop ends the owner's use of the QP, which ignores Hide from then on. Close may then be called without the
	// lock, since it can take long. Unless the end is orderly, what has not left never will.
	Stop(orderly bool)
}

// Introduction is what one adapter's weft tells the other's.
type Introduction struct {
	// Addr and Key name a byte that may be read, the beacon, or are 0.
	Addr uint64 `json:"addr,string,omitempty"`
	Key  uint32 `json:"key,omitempty"`
	// Reads is how many it serves at once, or 0 if it does not say. Not every driver tells its peer.
	Reads int `json:"reads,omitempty"`
}

// ErrLater says that a buffer is being registered.
var ErrLater = errors.New("the buffer is being registered")

// Offers are what an adapter does for a region, beyond writes and reads.
type Offers struct {
	Persists bool // Persist
	Atomics  bool // FetchAdd and CompareSwap
}

// Counts are what a connection has asked of its adapter.
type Counts struct {
	Requests      uint64 // posted to the send queue
	Doorbells     uint64 // the calls that did so
	Registrations uint64 // of buffers that lie in no region
	Copied        uint64 // bytes that went through weft's own buffers, in either direction
	Wakeups       uint64 // times that completions came while nobody was polling
}

// Add adds d to c.
func (c *Counts) Add(d Counts) {
	c.Requests, c.Doorbells, c.Registrations = c.Requests+d.Requests, c.Doorbells+d.Doorbells, c.Registrations+d.Registrations
	c.Copied, c.Wakeups = c.Copied+d.Copied, c.Wakeups+d.Wakeups
}
