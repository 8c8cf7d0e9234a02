package wire

import (
	"time"

	"github.com/weft/weft/internal/memory"
)

// Profile is how a Conn or an Endpoint serves a libfabric program. The zero value is for Go. Its
// functions are called with the engine's lock.
type Profile struct {
	// Names takes the place of the domain's 64-bit keys.
	Names *memory.Names
	// Served hears of each write, read and atomic that a peer has done, if those are Counted.
	Served func(r *memory.Region, changed bool)
	// Starved is told why receives cannot be served, which then go on waiting.
	Starved func(error)
	// Depth takes the place of a connection's queue depth, and gives a Conn tags. Sends and Receives are theirs.
	Depth, Sends, Receives int
	// ShortHeads keeps the last quarter of a peer's window for messages to announce themselves in, so that
	// those which it has no receive for seldom hold up those that it has.
	ShortHeads bool
	// Patience is how long an Endpoint goes on dialling a peer that it has never reached, and that refuses.
	Patience time.Duration
	// Standby is as the engine's.
	Standby time.Duration
	// AfterSends keeps one-sided operations behind earlier sends that wait for credit.
	AfterSends bool
}
