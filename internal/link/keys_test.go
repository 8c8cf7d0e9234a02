package link

import (
	"testing"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/packet"
)

func TestAtomicsOnRowsAreChecked(t *testing.T) {
	sum := memory.Computation{Type: memory.Uint32, Op: memory.Sum, Len: 4}
	with := func(change func(*memory.Computation)) uint64 {
		c := sum
		change(&c)
		return c.Word()
	}
	for name, p := range map[string]packet.Packet{
		"an unknown type":          pk(packet.Compute, 1, 0, 0, with(func(c *memory.Computation) { c.Type = 200 })),
		"an unknown operation":     pk(packet.Compute, 1, 0, 0, with(func(c *memory.Computation) { c.Op = 200 })),
		"part of an element":       pk(packet.Compute, 1, 0, 0, with(func(c *memory.Computation) { c.Type = memory.Uint64 })),
		"too few values":           pk(packet.Compute, 1, 0, 0, with(func(c *memory.Computation) { c.Len = 8 })),
		"nothing to compare with":  pk(packet.Compute, 1, 0, 0, with(func(c *memory.Computation) { c.Op = memory.Swap })),
		"an endless row":           pk(packet.Compute, 1, 0, 0, 1<<63|uint64(memory.Load)<<8),
		"a key that nobody wanted": pk(packet.Named, 0, 77),
	} {
		t.Run(name, func(t *testing.T) {
			v := newVictim(t)
			defer v.end()
			v.breaksAtLast(t, []packet.Packet{p}, 4)
		})
	}
	v := newVictim(t)
	defer v.end()
	key, base := uint64(v.region.Key), v.region.Base
	for at, want := range map[[2]uint64]memory.Verdict{
		{base + cell - 4, key}: memory.OK, {base + cell - 3, key}: memory.OutOfBounds, {base - 1, key}: memory.OutOfBounds, {base, key ^ 1<<31}: memory.BadKey,
	} {
		if got := v.feed(pk(packet.Compute, 1, at[0], at[1], sum.Word()), 4).one(t, packet.Result); memory.Verdict(got.W[0]) != want {
			t.Errorf("at %#x the verdict is %d, want %d", at, got.W[0], want)
		}
	}
	if got := v.feed(pk(packet.Name, 0, 77), 0).one(t, packet.Named); got.ID != 0 || got.W != [4]uint64{77} || memory.Verdict(got.Flags>>packet.VerdictShift) != memory.BadKey {
		t.Errorf("an unknown key is described as %+v", got)
	}
}
