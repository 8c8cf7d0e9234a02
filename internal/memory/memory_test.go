package memory

import (
	"math"
	"testing"
)

func TestSliceChecksEverything(t *testing.T) {
	table, r := NewTable(), &Region{Buf: make([]byte, 100), Access: Read}
	table.Add(r)
	for _, c := range []struct {
		addr, n uint64
		need    Access
		want    Verdict
	}{
		{r.Base, 100, Read, OK},
		{r.Base + 100, 0, Read, OK},
		{r.Base + 100, 1, Read, OutOfBounds},
		{r.Base - 1, 1, Read, OutOfBounds},
		{r.Base + 1, math.MaxUint64, Read, OutOfBounds},
		{0, 1, Read, OutOfBounds},
		{r.Base, 1, Write, NoRight},
		{r.Base, 1, Read | Atomic, NoRight},
	} {
		b, v := r.Slice(c.addr, c.n, c.need)
		if v != c.want || v == OK && uint64(cap(b)) != c.n || v != OK && b != nil {
			t.Errorf("Slice(base%+d, %d, %v) = %d bytes, verdict %d; want verdict %d", int64(c.addr-r.Base), c.n, c.need, cap(b), v, c.want)
		}
	}
	table.Retire(r)
	if _, v := r.Slice(r.Base, 1, Read); v != Closed {
		t.Errorf("after Retire the verdict is %d", v)
	}
}

func TestClosedKeysDifferFromWrongOnes(t *testing.T) {
	table, seen := NewTable(), map[uint32]bool{}
	for range 1000 {
		r := &Region{}
		table.Add(r)
		if got, v := table.Lookup(r.Key); got != r || v != OK || seen[r.Key] {
			t.Fatalf("key %#x: verdict %d, seen before %v", r.Key, v, seen[r.Key])
		}
		seen[r.Key] = true
		table.Retire(r)
	}
	for key := range seen {
		if _, v := table.Lookup(key); v != Closed {
			t.Fatalf("closed key %#x has verdict %d", key, v)
		}
		if _, v := table.Lookup(key + 1); !seen[key+1] && key+1 > 1 && v != BadKey {
			t.Fatalf("wrong key %#x has verdict %d", key+1, v)
		}
	}
}

func TestFindAmongOverlappingRegions(t *testing.T) {
	table, buf := NewTable(), make([]byte, 1000)
	outer, inner := &Region{Buf: buf[:900]}, &Region{Buf: buf[100:200]}
	table.Add(inner)
	table.Add(outer)
	if table.Find(buf[150:250]) != outer || table.Find(buf[850:950]) != nil {
		t.Error("Find chose a region that does not hold the slice")
	}
	table.Retire(outer)
	if table.Find(buf[150:160]) != inner || table.Find(buf[:10]) != nil {
		t.Error("Find returned a retired region")
	}
}

func TestFreedMappingsAreStale(t *testing.T) {
	for range 2 * maxGraves {
		m, err := Alloc(5000)
		if err != nil {
			t.Fatal(err)
		}
		m.Bytes[4999] = 1
		if Stale(m.Bytes) {
			t.Fatal("a new mapping is stale")
		}
		m.Condemn()
		if err := m.Free(); err != nil {
			t.Fatal(err)
		}
		if !Stale(m.Bytes[4999:]) || Stale(make([]byte, 8)) {
			t.Fatal("Stale does not tell freed memory from the heap")
		}
	}
	if len(buried) != maxGraves {
		t.Errorf("%d mappings are kept reserved, want %d", len(buried), maxGraves)
	}
}
