package shm

import (
	"testing"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
)

// A second mapping of the memfd stands for the writer's, when it resumes.
func TestOnlyItsChunkLeavesASuspendedWriter(t *testing.T) {
	owner, user := connect(t)
	r := newRegion(t, 3*chunkSize, memory.Write)
	pages, err := memory.MapSealed(r.Map.FD(), 3*chunkSize, true)
	must(t, err)
	defer memory.Unmap(pages)
	pages[chunkSize+1] = 7
	user.mine.busy.Store(chunkAt(share(t, owner, user, r).Key, chunkSize+5))
	owner.Close()
	for i := range 3 {
		pages[i*chunkSize] = 1
	}
	if got := [...]byte{r.Buf[0], r.Buf[chunkSize], r.Buf[chunkSize+1], r.Buf[2*chunkSize]}; got != [...]byte{1, 0, 7, 1} {
		t.Errorf("the region holds %v", got)
	}

	// A later peer goes round the hole.
	owner, user = connect(t)
	at := share(t, owner, user, r)
	for _, c := range []struct {
		off, n, alike int
		hosted        bool
	}{{8, 3*chunkSize - 8, chunkSize - 8, false}, {chunkSize + 8, chunkSize, chunkSize - 8, true}, {2 * chunkSize, 100, 100, false}} {
		there := provider.Target{Addr: uint64(c.off), Key: at.Key}
		if alike, hosted := user.Stretch(true, there, c.n); alike != c.alike || hosted != c.hosted {
			t.Errorf("from %d, %d bytes are alike, and hosted is %t", c.off, alike, hosted)
		}
		if direct := user.Copy(provider.Write, make([]byte, c.n), there); direct != (c.alike == c.n && !c.hosted) {
			t.Errorf("a copy of %d bytes to %d gave %t", c.n, c.off, direct)
		}
	}
}

func TestBesideAnAdapterPeersOnlyRead(t *testing.T) {
	owner, user := connect(t)
	owner.provider.regions = &memory.Table{Pinned: true}
	r := newRegion(t, pageSize, memory.Read|memory.Write)
	r.Buf[0] = 7
	at, b := share(t, owner, user, r), make([]byte, 1)
	if err := user.do(provider.Write, b, at, nil); err != provider.ErrHosted || r.Buf[0] != 7 { //nolint:errorlint // this very value
		t.Errorf("a write gave %v, and left %d", err, r.Buf[0])
	}
	if !user.Copy(provider.Read, b, at) || b[0] != 7 {
		t.Errorf("a read gave %d", b[0])
	}
}
