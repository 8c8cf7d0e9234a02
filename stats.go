package weft

import "github.com/weft/weft/internal/work"

// Count is a number of operations, and their bytes.
type Count struct{ Ops, Bytes uint64 }

// Stats are counters that are always on. They cover what this side has asked for:
// a target, which may take no part in it, does not count a peer's one-sided access.
type Stats struct {
	// The operations that have succeeded. Writes include those with a notice, Notices
	// are those received, and Atomics include Store64.
	Sends, Receives, Writes, Reads, Notices, Atomics, Flushes Count
	// Copies are messages that were copied aside because no receive was waiting.
	Copies Count
	// CreditStalls are sends and notices that waited for the peer to take earlier ones.
	CreditStalls uint64
	// Connects are the connections made or accepted. Reconnects are those of them
	// that followed an earlier one to the same Peer.
	Connects, Reconnects uint64
	// Adapter is what the connections have asked of an RDMA adapter.
	Adapter AdapterStats
	// Errors counts failed operations by cause, and for a Domain also failed dials
	// and clients. It has every key: auth, not_durable, access, range, truncated,
	// peer_lost, wire, memlock, full, rejected, unsupported, timeout, canceled,
	// closed and other. Post's ErrFull and a receive's io.EOF are not counted.
	Errors map[string]uint64

	// For a Domain, what is open now. A hosted region is one made with Hosted, or
	// one that an adapter would not take.
	Conns, Regions, HostedRegions int
}

// AdapterStats count the work behind the operations on an RDMA adapter, heartbeats included.
type AdapterStats struct {
	Requests      uint64 // work requests, but for receives
	Doorbells     uint64 // the calls that posted them
	Registrations uint64 // of memory, each for one operation
	Copied        uint64 // bytes that went through weft's own buffers, in or out
	Wakeups       uint64 // times that a completion came while nobody was polling
}

func statsOf(c work.Stats) Stats {
	sum := func(kinds ...work.Kind) (n Count) {
		for _, k := range kinds {
			n.Ops, n.Bytes = n.Ops+c.Done[k].Ops, n.Bytes+c.Done[k].Bytes
		}
		return n
	}
	s := Stats{
		Sends: sum(work.Send), Receives: sum(work.Recv), Writes: sum(work.Write, work.WriteNotify), Reads: sum(work.Read),
		Notices: sum(work.Notice), Atomics: sum(work.FetchAdd, work.CompareSwap, work.Store64), Flushes: sum(work.Flush),
		Copies: Count(c.Copies), CreditStalls: c.Stalls, Connects: c.Connects, Reconnects: c.Reconnects,
		Adapter: AdapterStats(c.Adapter), Errors: map[string]uint64{},
	}
	for i, cause := range work.Causes {
		s.Errors[cause.Name] += c.Errors[i]
	}
	return s
}

// Stats returns the sums over all the connections that the domain has had.
func (d *Domain) Stats() Stats {
	c, conns := d.host.Stats()
	s := statsOf(c)
	s.Conns = conns
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, r := range d.regions {
		if s.Regions++; r.r.Hosted || r.r.Declined.Load() {
			s.HostedRegions++
		}
	}
	return s
}

// Stats returns the connection's counters, also after it has ended.
func (c *Conn) Stats() Stats { return statsOf(c.l.Stats()) }

// Stats returns the sums over all the connections that the Peer has had.
func (p *Peer) Stats() Stats { return statsOf(p.p.Stats()) }
