package native

import "github.com/weft/weft/internal/packet"

// maxBundled is the longest packet that joins another.
const maxBundled = 2 << 10

// On an adapter, short packets that would share a doorbell share one request and one of the peer's
// receives, a bundle. So the receives do not limit how many are under way.
type bundling struct {
	bundles    bool // both sides have them
	bundled    int  // packets that have joined the last
	sealed     bool // no more may, since a control packet could not
	unbundling bool // the packet that is being delivered has joined another
}

// bundle returns room for a packet behind the last, or nil if that has gone or is full.
func (w *Wire) bundle(n int) []byte {
	if n > maxBundled || w.Queued == 0 || w.sealed {
		return nil
	}
	first := w.bundled == 0
	b := w.Adapter.Extend(packet.BundleRoom(n, first))
	if b == nil {
		return nil
	}
	w.bundled, w.Queued = w.bundled+1, w.Queued+n
	return packet.AddToBundle(b, n, first)
}

func (w *Wire) gotBundle(b []byte) {
	first, rest, ok := packet.SplitBundle(b)
	if !ok {
		w.abuse("it sent a bundle of packets that makes no sense")
		return
	}
	w.gotPacket(first)
	w.readOn(rest)
}
