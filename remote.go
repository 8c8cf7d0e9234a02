package weft

import (
	"encoding/base64"
	"fmt"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
)

// RemoteRegion is the handle by which a peer names a Region: pass it in a message
// or in private data. It is comparable, and its marshalled forms are the same on
// every system. Whoever holds it and is connected to its domain has its rights.
type RemoteRegion struct{ r packet.Remote }

// NewRemoteRegion describes n bytes of a foreign peer's memory, by the address and
// remote key that its program gave out.
func NewRemoteRegion(addr uint64, key uint32, n int64, a Access) RemoteRegion {
	return RemoteRegion{packet.Remote{Known: true, Base: addr, Key: key, Len: max(n, 0), Access: memory.Access(a) & memory.AllAccess}}
}

// KeyedRegion names a peer's region by a 64-bit key, from Region.Key or from fi_mr_key on weft's
// libfabric provider. Offsets are then the addresses that the peer's program gives out. Its Len and Access
// are zero, since only the peer knows them: the first use on a connection asks, which takes a round trip.
func KeyedRegion(key uint64) RemoteRegion { return RemoteRegion{packet.Keyed(key)} }

// Raw is the inverse of NewRemoteRegion. It returns the address and key to give
// to a foreign peer that is connected over the named provider, which is in
// ConnInfo.Provider. It fails if that provider's adapter does not hold the region.
func (r RemoteRegion) Raw(provider string) (addr uint64, key uint32, ok bool) {
	return r.r.Raw(choice(provider).Adapter)
}

// Len returns the region's size in bytes.
func (r RemoteRegion) Len() int64 { return r.r.Len }

// Access returns the region's rights.
func (r RemoteRegion) Access() Access { return Access(r.r.Access) }

// String describes the region without giving its key away.
func (r RemoteRegion) String() string {
	return fmt.Sprintf("RemoteRegion(%d bytes, %v)", r.Len(), r.Access())
}

// MarshalBinary returns the binary form, whose length varies. It never fails.
func (r RemoteRegion) MarshalBinary() ([]byte, error) { return r.r.Append(nil), nil }

// UnmarshalBinary reads what MarshalBinary returned. After an error r is unchanged.
func (r *RemoteRegion) UnmarshalBinary(b []byte) error {
	h, err := packet.ParseRemote(b)
	if err != nil {
		return notRemote(err)
	}
	r.r = h
	return nil
}

// MarshalText returns the binary form in URL-safe base64. It never fails.
func (r RemoteRegion) MarshalText() ([]byte, error) {
	return base64.RawURLEncoding.AppendEncode(nil, r.r.Append(nil)), nil
}

// UnmarshalText reads what MarshalText returned. After an error r is unchanged.
func (r *RemoteRegion) UnmarshalText(text []byte) error {
	b, err := base64.RawURLEncoding.AppendDecode(nil, text)
	if err != nil {
		return notRemote(err)
	}
	return r.UnmarshalBinary(b)
}

func notRemote(err error) error {
	return &errs.OpError{Op: "unmarshal", Err: errs.New(ErrWire, "pass exactly what the peer marshalled", "not a RemoteRegion: %w", err)}
}
