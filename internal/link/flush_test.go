package link

import (
	"iter"
	"math"
	"slices"
	"testing"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/wire"
)

// durable gives the victim's region a syncer, and returns its Close.
func (v *victim) durable(persist memory.Persist) func() {
	s := memory.NewSyncer(persist, v.host.Logger)
	v.with(func() { v.region.Syncer = s })
	return s.Close
}

func (v *victim) flushOf(off, n uint64) packet.Packet {
	return packet.Packet{Type: packet.Flush, Flags: packet.FlagPersistent, W: [4]uint64{v.region.Base + off, uint64(v.region.Key), n}}
}

func TestOnlyRangesInsideTheRegionAreSynced(t *testing.T) {
	v := newVictim(t)
	defer v.end()
	var synced [][2]int64
	stop := v.durable(func(ranges iter.Seq2[int64, int64]) error {
		for off, n := range ranges {
			synced = append(synced, [2]int64{off, n})
		}
		return nil
	})
	for _, r := range [][2]uint64{{0, cell + 1}, {cell, 1}, {math.MaxUint64, 2}, {8, math.MaxUint64}, {8, math.MaxInt64}, {cell - 1, 1}} {
		v.feed(v.flushOf(r[0], r[1]), 0)
	}
	if stop(); !slices.Equal(synced, [][2]int64{{cell - 1, 1}}) || v.cause() != nil {
		t.Errorf("synced %v, and the link's state is %v", synced, v.cause())
	}
}

func TestWaitingFlushesAreBounded(t *testing.T) {
	v := newVictim(t)
	defer v.end()
	gate := make(chan struct{})
	defer v.durable(func(iter.Seq2[int64, int64]) error { <-gate; return nil })()
	defer close(gate)
	for range wire.MaxRequests {
		v.feed(v.flushOf(0, 1), 0)
	}
	if err := v.cause(); err != nil {
		t.Fatalf("within the limit: %v", v.cause())
	}
	v.feed(v.flushOf(0, 1), 0)
	v.wantBroken(t)
}
