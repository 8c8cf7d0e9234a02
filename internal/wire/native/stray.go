package native

import (
	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/work"
)

// maxShuts bounds the Shuts that wait for their answer.
const maxShuts = 64

// straying is a connection's part in what package strays describes.
type straying struct {
	strayed  uint64              // the acknowledgement that covers its own strays, or 0
	shuts    map[uint64]struct{} // the tokens that the peer has been asked to shut
	shutting int                 // the peer's own requests
}

var errGivenUp = errs.New(errs.ErrPeerLost, "see the peer's log for why", "peer lost: it has given this connection up, and uses another")

// fail ends an operation of which some data may be on its way.
func (w *Wire) fail(o *wire.Op, err error) {
	if o.Kind.Writes() && o.Stage != wire.Queued {
		w.stray(o)
	}
	w.Finish(o, err)
}

// stray follows the giving up of an operation that the peer may yet act on.
func (w *Wire) stray(o *wire.Op) {
	if o.Packets || o.Stage == wire.AwaitResult {
		w.follow()
	} else if w.Limits.WriteDelivers && o.Kind != work.Send {
		return // all that it will ever do is done
	}
	w.strayed = w.need(w.ackSeq + 1)
	w.Strays.Stray(true)
	w.Wake()
}

// settle follows an acknowledgement.
func (w *Wire) settle() {
	if w.strayed != 0 && w.strayed <= w.acked {
		w.strayed = 0
		w.Strays.Stray(false)
	}
}

// unsettled reports whether something may still reach the peer of a connection that is ending.
func (w *Wire) unsettled() bool {
	if w.Finished() {
		return false
	}
	for o := range w.All() {
		if o.Stage != wire.Queued && o.Kind != work.Read && o.Kind != work.Recv && o.Kind != work.Flush {
			return true
		}
	}
	return w.strayed != 0 || w.Relied > w.peerArrived
}

// held reports whether another connection has strays, and has the peer shut those that have ended.
func (w *Wire) held() bool {
	held, ended := w.Strays.Wait()
	for token := range ended {
		if _, asked := w.shuts[token]; !asked && len(w.shuts) < maxShuts && w.emit(&packet.Packet{Type: packet.Shut, W: [4]uint64{token}}, nil) {
			queue.Put(&w.shuts, token, struct{}{})
		}
	}
	return held
}

func (w *Wire) gotShut(token uint64) {
	if w.shutting++; w.shutting > maxShuts {
		w.abuse("it asks for too many connections to be shut")
		return
	}
	go func() { // that connection has another lock, or this very one
		w.Strays.Shut(token)
		w.locked(func() {
			w.shutting--
			w.reply(packet.Packet{Type: packet.WasShut, W: [4]uint64{token}})
		})
	}()
}

func (w *Wire) gotWasShut(token uint64) {
	if _, asked := w.shuts[token]; asked {
		delete(w.shuts, token)
		w.Strays.Cleared(token)
		w.Wake()
	}
}

func (w *Wire) Resume() { w.locked(w.Wake) }

// GivenUp first takes what has arrived, which is then ahead of whatever the peer does next.
func (w *Wire) GivenUp() {
	w.locked(func() {
		w.Source.Drain()
		w.Link.Fail(errGivenUp)
	})
	<-w.Link.Gone()
}

// locked takes the lock, and unless the connection has ended calls f and sends what that leaves.
func (w *Wire) locked(f func()) {
	e := w.Source.Engine()
	e.Lock()
	defer e.Leave(&w.Source)
	if w.Source.Running() {
		f()
		w.Source.Flush()
	}
}
