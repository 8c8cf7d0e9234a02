package adapter

import (
	"cmp"
	"errors"
	"os"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
)

const (
	receives        = 32
	foreignReceives = 16
	foreignPacket   = 16 << 10
	foreignBytes    = 4 << 20 // long messages get fewer receives, unless asked
	maxReceiveBytes = 1 << 30
	stagingSize     = 128 << 10
	ownChunks       = 3
	minStaging      = ownChunks * provider.MinPacket
)

// buffers are the locked memory of a connection that shares none: 384 KiB by default, and
// 56 KiB at the least.
type buffers struct {
	receives, packetSize int
	in, out              block
}

// buffer is the memory of one receive.
type buffer struct {
	id    uint64
	bytes []byte
	key   uint32
	// posted counts its group's receives up to its own latest.
	posted uint64
}

func (b *buffer) request() Request { return Request{ID: b.id, Key: b.key, Buf: b.bytes} }

// cut appends to all the n receives of a size that begin b.
func (b block) cut(all []*buffer, n, size int) []*buffer {
	made := make([]buffer, n)
	for i := range made {
		made[i] = buffer{id: receiveID | uint64(len(all)), bytes: b.Bytes[i*size:][:size:size], key: b.keys.Local}
		all = append(all, &made[i])
	}
	return all
}

// wantedReceives returns how many receives a connection wants, on an adapter whose
// receive queue holds at most depth.
func wantedReceives(o provider.Options, depth int) (int, error) {
	n, size, fewest := receives, provider.MinPacket, provider.MinReceives
	if o.Foreign {
		size, fewest = cmp.Or(o.MaxPacket, foreignPacket), cmp.Or(o.Receives, fewest)
		n = cmp.Or(o.Receives, min(foreignReceives, foreignBytes/size))
	}
	switch n = max(min(n, depth), fewest); {
	case n > depth:
		return 0, errs.New(errs.ErrRange, "lower ConnConfig.Receives", "%d receives are needed, and the adapter takes %d", n, depth)
	case size > maxReceiveBytes/n:
		return 0, errs.New(errs.ErrRange, "lower ConnConfig.Receives or MaxMessage", "%d receives of %d bytes come to more than 1 GiB", n, size)
	}
	return n, nil
}

// newBuffers registers the buffers for the n receives that wantedReceives returned.
// When locked memory is short it halves what o leaves to it.
func (d *Device) newBuffers(o provider.Options, n int) (buffers, error) {
	b := buffers{receives: n, packetSize: provider.MinPacket}
	fewest, smallest := provider.MinReceives, provider.MinPacket
	if o.Foreign {
		b.packetSize = cmp.Or(o.MaxPacket, foreignPacket)
		fewest, smallest = cmp.Or(o.Receives, fewest), cmp.Or(o.MaxPacket, smallest)
	}
	for out := stagingSize; ; out = max(out/2, minStaging) {
		err := d.registerBuffers(&b, out)
		switch {
		case err == nil:
			return b, nil
		case !errors.Is(err, errs.ErrMemlock):
			return b, err
		case b.receives > fewest:
			b.receives = max(b.receives/2, fewest)
		case b.packetSize > smallest:
			b.packetSize = smallest
		case out == minStaging:
			return b, errs.New(nil, "", "a connection needs %d bytes of buffers: %w", b.receives*b.packetSize+out, err)
		}
	}
}

// registerBuffers keeps the two directions apart, since a peer may be able to write
// where reads land, and must not change a packet that is being parsed.
func (d *Device) registerBuffers(b *buffers, out int) (err error) {
	page := os.Getpagesize()
	if b.in, err = d.newBlock(b.receives*b.packetSize, LocalWrite); err != nil {
		return err
	}
	if b.out, err = d.newBlock((out+page-1)/page*page, LocalWrite|ReadSink); err != nil {
		d.freeBlock(&b.in)
	}
	return err
}
