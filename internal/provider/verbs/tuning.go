//go:build linux

package verbs

import (
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/verbs/ibv"
)

// An adapter's retransmission timeout is timeoutUnit × 2^code.
const timeoutUnit = 4096 * time.Nanosecond

// timeoutCode returns the code of the shortest timeout that is at least d. Code 0 would mean never.
func timeoutCode(d time.Duration) (code uint8) {
	for code = 1; code < 31 && timeoutUnit<<code < d; code++ {
	}
	return code
}

// tune gives an id the domain's settings, before it has a route or listens. A dialer's also reach its peer.
func (p *verbs) tune(id *ibv.ID) (err error) {
	if class := p.env.TrafficClass; class != 0 {
		err = id.SetOption(ibv.OptionTOS, uint8(class))
	}
	if err != nil {
		return errs.New(nil, seeLog, "the RDMA connection manager refused traffic class %d: %w", p.env.TrafficClass, err)
	}
	if d := p.env.RetransmitTimeout; d != 0 {
		_ = id.SetOption(ibv.OptionAckTimeout, timeoutCode(d)) // a kernel before 5.1 cannot tell the peer, and ready sets this side's
	}
	return nil
}

// tunePath and tuneRetries put this side's settings in place of the dialer's, and of the kernel's.
func (p *verbs) tunePath(a *ibv.QPAttr) {
	if class := p.env.TrafficClass; class != 0 && a.AH.IsGlobal != 0 {
		a.AH.GRH.TrafficClass = uint8(class)
	}
}

func (p *verbs) tuneRetries(a *ibv.QPAttr) {
	if d := p.env.RetransmitTimeout; d != 0 {
		a.Timeout = timeoutCode(d)
	}
	a.RetryCnt = min(a.RetryCnt, 6) // rxe takes 7 to mean for ever, and would hang on a packet that never passes
}

// inForce asks the adapter what a connected queue pair uses. iWARP leaves that to TCP.
func (q *queue) inForce(info *provider.Info) {
	if q.dev.iwarp {
		return
	}
	if a, _, err := q.qp.Query(ibv.AttrAV | ibv.AttrTimeout); err == nil && a.Timeout != 0 {
		info.TrafficClass, info.RetransmitTimeout = int(a.AH.GRH.TrafficClass), timeoutUnit<<a.Timeout
	}
}

// carries reports whether the port can take packets as long as those of the dialer at e.
func (q *queue) carries(e *endpoint) bool {
	if q.dev.iwarp {
		return true
	}
	a, _, err := e.id.InitQPAttr(ibv.QPStateRTR)
	return err != nil || a.PathMTU <= q.mtu
}

// Whoever makes their own queue pair has to agree on the maker's options, ECE, as librdmacm otherwise would.
// Only mlx5 has any, and an old library lacks the calls, so a failure means that there are none.

// offerOptions has e's request or answer carry those of the queue pair.
func (q *queue) offerOptions(e *endpoint) {
	if mine, err := q.qp.ECE(); err == nil && mine.Vendor != 0 {
		_ = e.id.OfferECE(mine)
	}
}

// takeOptions precedes ready, and reports whether the peer has offered any. A dialer
// that gets none in the answer has to give up its own.
func (q *queue) takeOptions(e *endpoint, dialer bool) bool {
	mine, err := q.qp.ECE()
	if err != nil || mine.Vendor == 0 {
		return false
	}
	theirs, err := e.id.PeerECE()
	if err != nil || theirs.Vendor == 0 && !dialer {
		return false
	} else if theirs.Vendor != mine.Vendor {
		theirs = ibv.ECE{Vendor: mine.Vendor}
	}
	_ = q.qp.SetECE(theirs)
	return true
}
