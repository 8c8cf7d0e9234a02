//go:build linux

package sim

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/pmem"
)

// history is a log on one to three servers, hosts 1 and up, and its writers on host 0.
type history struct {
	*world
	disks []*disk

	ledger  sync.Mutex
	appends []*appendix // by the number in their records
	trimmed int64       // the furthest that any writer has asked for
	opened  int         // the writers whose OpenLog has returned
}

// appendix is one call of Append.
type appendix struct {
	records [][]byte
	end     int64 // if it was acknowledged or has been read: then it must stay
	barred  bool  // it was refused, or was missing when a later writer opened the log
	writer  int
}

// replicate has a series of writers append through faults and power cuts. One may
// still be at work when the next fences it.
func replicate(w *world) {
	w.scatter()
	d := w.dice
	h := &history{world: w}
	replicas, writers := 1, 1
	if !w.brief {
		replicas, writers = 1+d.IntN(3), 1+d.IntN(3)
		w.net.faults = drawFaults(d, 50*replicas*writers)
	}
	over, end := context.WithCancel(context.Background())
	var servers, zombies sync.WaitGroup
	for i := range replicas {
		k, d := &disk{durable: make([]byte, pmem.MinLogSize)}, d.fork()
		h.disks = append(h.disks, k)
		n, domain := w.boot(1 + i)
		stop := h.serve(k, n, domain, d)
		servers.Go(func() {
			for stop(over); over.Err() == nil; stop(over) {
				d.dawdle(w.peerTimeout)
				n, domain = w.boot(1 + i)
				stop = h.serve(k, n, domain, d)
			}
		})
	}
	for range writers {
		wr, d := h.open(), d.fork()
		if wr == nil {
			continue
		}
		if w.brief || d.oneIn(2) {
			wr.work(d)
			continue
		}
		pause := d.upTo(50 * time.Millisecond)
		zombies.Go(func() { wr.work(d) })
		time.Sleep(pause)
		w.disturb(time.Now())
	}
	zombies.Wait()
	w.net.heal()
	if !w.brief || !w.disturbed.IsZero() {
		time.Sleep(4 * w.peerTimeout)
		if last := h.open(); w.check(last != nil, "log: with every server back, it cannot be opened") {
			last.exit()
		}
	}
	end()
	servers.Wait()
}

// serve starts a server, and returns a function that ends it when it has crashed or all is over.
func (h *history) serve(k *disk, n *node, domain *weft.Domain, d dice) func(over context.Context) {
	f := k.mount(n, d.fork())
	must(pmem.Listen(domain, h.listensOn(n.host), f, &pmem.Config{Logger: quiet}))
	return func(over context.Context) {
		select {
		case <-n.crashed:
			k.losePower(f.Bytes(), d)
		case <-over.Done():
		}
		h.check(f.Close() == nil, "log: File.Close failed")
		h.failed("a server's Domain.Close", domain.Close())
	}
}

// writer is a program that has opened the log.
type writer struct {
	*history
	number  int
	domain  *weft.Domain
	remotes []*pmem.Remote
	log     *pmem.Log
}

// open starts a writer and checks all that it finds. It returns nil if a fault prevents that.
func (h *history) open() *writer {
	wr := &writer{history: h}
	_, wr.domain = h.boot(0)
	if err := wr.recover(); h.failed("opening the log", err) {
		wr.exit()
		return nil
	}
	return wr
}

func (wr *writer) recover() (err error) {
	ctx := context.Background()
	for i := range wr.disks {
		r, err := pmem.Dial(ctx, wr.domain, wr.dialledAt(1+i), nil)
		if err != nil {
			return err
		}
		wr.remotes = append(wr.remotes, r)
	}
	if wr.log, err = pmem.OpenLog(ctx, wr.remotes...); err != nil {
		return err
	}
	wr.ledger.Lock()
	wr.opened++
	wr.number = wr.opened
	wr.ledger.Unlock()
	wr.note("writer %d has opened the log", wr.number)
	var found []pmem.Record
	for rec, err := range wr.log.Records(ctx, 0) {
		if err != nil {
			return err
		}
		rec.Data = bytes.Clone(rec.Data)
		found = append(found, rec)
	}
	wr.compare(found)
	return nil
}

// compare checks what a new writer has found against all that earlier ones did.
func (h *history) compare(found []pmem.Record) {
	h.ledger.Lock()
	defer h.ledger.Unlock()
	seen := map[*appendix]bool{}
	for len(found) > 0 {
		first := found[0]
		if !h.check(len(first.Data) >= 2 && int(binary.BigEndian.Uint16(first.Data)) < len(h.appends), "log: nobody appended the record at %d", first.Pos) {
			return
		}
		a := h.appends[binary.BigEndian.Uint16(first.Data)]
		n := min(len(a.records), len(found))
		whole := slices.EqualFunc(found[:n], a.records, func(r pmem.Record, b []byte) bool { return bytes.Equal(r.Data, b) })
		end := found[n-1].End()
		h.check(whole, "log: the append at %d is not there whole and unchanged", first.Pos)
		h.check(!seen[a] && !a.barred, "log: the append at %d is there twice, or had been refused or dropped", first.Pos)
		h.check(a.end == 0 || a.end == end, "log: the append that ended at %d now ends at %d", a.end, end)
		a.end, seen[a], found = end, true, found[n:]
	}
	for i, a := range h.appends {
		if !seen[a] {
			h.check(a.end <= h.trimmed, "log: append %d, which ended at %d, is lost", i, a.end)
			a.barred = true
		}
	}
}

func (wr *writer) work(d dice) {
	var appenders sync.WaitGroup
	goroutines, each := 1, 2
	if !wr.brief {
		goroutines, each = 1+d.IntN(3), d.IntN(7)
	}
	var follower sync.WaitGroup
	following, stop := context.WithCancel(context.Background())
	if host := 1 + d.IntN(len(wr.disks)); !wr.brief && d.oneIn(2) {
		follower.Go(func() { wr.follow(following, host) })
	}
	for range goroutines {
		d := d.fork()
		appenders.Go(func() {
			for i := 0; i < each && wr.append(d); i++ {
				d.dawdle(20 * time.Millisecond)
			}
		})
	}
	appenders.Wait()
	stop()
	follower.Wait()
	wr.exit()
}

// follow holds whatever a follower is given to the same promise as an acknowledged append.
func (wr *writer) follow(ctx context.Context, host int) {
	r, err := pmem.Dial(context.Background(), wr.domain, wr.dialledAt(host), nil)
	if wr.failed("a follower's Dial", err) {
		return
	}
	defer r.Close()
	for rec, err := range r.Follow(ctx, 0) {
		if err != nil {
			_ = ctx.Err() != nil || errors.Is(err, pmem.ErrTrimmed) || wr.failed("Follow", err)
			return
		}
		wr.ledger.Lock()
		a := wr.appends[binary.BigEndian.Uint16(rec.Data)]
		wr.ledger.Unlock()
		if i := slices.IndexFunc(a.records, func(b []byte) bool { return bytes.Equal(b, rec.Data) }); wr.check(i >= 0, "log: nobody appended the record at %d", rec.Pos) && i == len(a.records)-1 {
			wr.acknowledged(a, rec.End(), false)
		}
	}
}

// append appends a few records, and sometimes trims. It reports whether the log is still usable.
func (wr *writer) append(d dice) bool {
	a := &appendix{writer: wr.number}
	wr.ledger.Lock()
	id, fenced := len(wr.appends), wr.opened > wr.number
	for i := range 1 + d.IntN(3) {
		a.records = append(a.records, append(binary.BigEndian.AppendUint16(nil, uint16(id)), pattern(id*257+i*31, d.scale(8, min(wr.maxSize, 600)))...))
	}
	a.barred, wr.appends = fenced, append(wr.appends, a)
	wr.ledger.Unlock()
	var cancelAfter time.Duration
	if !wr.brief && d.oneIn(8) {
		cancelAfter = d.upTo(20 * time.Millisecond)
	}
	lent := make([][]byte, len(a.records))
	for i, rec := range a.records {
		lent[i] = bytes.Clone(rec)
	}
	end, err := wr.log.Append(cancelling(cancelAfter), lent...)
	for _, b := range lent {
		wr.reclaim(b)
	}
	wr.note("writer %d: append %d ends at %d: %v", wr.number, id, end, err)
	switch {
	case errors.Is(err, pmem.ErrNoSpace):
		wr.ledger.Lock()
		defer wr.ledger.Unlock()
		a.barred = true
		return true
	case cancelAfter > 0 && errors.Is(err, context.Canceled):
		return true
	case wr.failed("Append", err):
		return false
	}
	trim := !wr.brief && d.oneIn(3)
	wr.acknowledged(a, end, trim)
	return !trim || !wr.failed("Trim", wr.log.Trim(context.Background(), end))
}

func (h *history) acknowledged(a *appendix, end int64, trim bool) {
	h.ledger.Lock()
	defer h.ledger.Unlock()
	if end > h.trimmed {
		h.check(!a.barred, "log: writer %d was fenced, and an append that its successor lacks was acknowledged", a.writer)
		for i, k := range h.disks {
			for _, rec := range a.records {
				h.check(k.holds(rec), "log: the append that ends at %d was acknowledged, and is not durable on host %d", end, 1+i)
			}
		}
	}
	h.check(a.end == 0 || a.end == end, "log: an append was acknowledged at %d, and found at %d", end, a.end)
	if a.end = end; trim {
		h.trimmed = max(h.trimmed, end)
	}
}

func (wr *writer) exit() {
	if wr.log != nil {
		wr.failed("Log.Close", wr.log.Close())
	}
	for _, r := range wr.remotes {
		wr.failed("Remote.Close", r.Close())
	}
	wr.failed("a writer's Domain.Close", wr.domain.Close())
}
