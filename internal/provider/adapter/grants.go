package adapter

import (
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
)

func (q *QP) Pinning(r *memory.Region) bool {
	_, trying := q.dev.pinFor(q, r)
	if trying {
		q.refuse()
	}
	return trying
}

func (q *QP) Grant(r *memory.Region) (provider.Target, bool) {
	p, _ := q.dev.pinFor(q, r)
	if p == nil || r.Closed() {
		return provider.Target{}, false
	}
	return p.target(), true
}

// Offers gives a region's atomics to the first adapter that asks, since those of two are not atomic against each other.
func (q *QP) Offers(r *memory.Region) (o provider.Offers) {
	if p, _ := q.dev.pinFor(q, r); p != nil {
		o.Persists = p.keys.Granted&RemoteFlush != 0
		o.Atomics = r.AdapterAtomics && p.keys.Granted&RemoteAtomic != 0 && r.ClaimAtomics(q.dev)
	}
	return o
}

// Revoke does nothing: an adapter's key works until Unpin.
func (*QP) Revoke(*memory.Region) {}

func (*QP) Attach(provider.Target, int64) bool { return true }
func (q *QP) Detach(provider.Target)           { q.fenced = true }
