package native

import (
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// An adapter can prove by itself that its writes are visible, so that the peer's weft need not run.
// Proofs are numbered from 1, and end in order.
type proofs struct {
	unproven         queue.List[wire.Op]
	proofSeq, proven uint64 // the last asked for, and the last that has come
	wantProof        bool
}

// provable reports whether a proof can stand for the acknowledgement of a Delivered write. It
// cannot tell whether the peer's weft has done earlier writes, or has refused them.
func (w *Wire) provable(o *wire.Op) bool {
	return w.Adapter != nil && o.Kind == work.Write && !o.Packets && !o.Relaxed && !o.Remote.Counted &&
		max(w.hosted, w.loose.besides(0)) <= w.acked && w.Adapter.Proves()
}

func (w *Wire) awaitProof(o *wire.Op) {
	o.MoveTo(&w.unproven, wire.AwaitAck)
	o.Seq, w.wantProof = w.proofSeq+1, true
	w.unackedBytes += min(len(o.Buf), ackBytes)
}

func (w *Wire) askForProof() {
	if !w.QP.Post(provider.Work{Kind: provider.Prove, ID: wire.NoOp}) {
		w.NoRoom = true
		return
	}
	if w.proofSeq, w.wantProof = w.proofSeq+1, false; !w.wantAck {
		w.unackedBytes = 0
	}
}

func (w *Wire) proved() {
	w.proven, w.Steps = w.proven+1, w.Steps+1
	for o := w.unproven.First(); o != nil && o.Seq <= w.proven; o = w.unproven.First() {
		w.Finish(o, nil)
	}
}
