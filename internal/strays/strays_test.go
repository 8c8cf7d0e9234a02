package strays

import "testing"

type owner struct {
	Member
	resumed, givenUp chan struct{}
}

func (o *owner) Resume()  { o.resumed <- struct{}{} }
func (o *owner) GivenUp() { close(o.givenUp) }

func join(b *Book, domain, token, peerToken uint64) (*owner, bool) {
	o := &owner{resumed: make(chan struct{}, 1), givenUp: make(chan struct{})}
	return o, o.Join(b, o, domain, token, peerToken)
}

func TestStraysHoldOnlyTheirDomainsOtherConnections(t *testing.T) {
	var b Book
	first, _ := join(&b, 1, 10, 20)
	sibling, _ := join(&b, 1, 11, 21)
	stranger, _ := join(&b, 2, 12, 22)
	first.Stray(true)
	if held, _ := first.Wait(); held || stranger.Held.Load() != 0 {
		t.Error("a connection waits for itself, or for another domain's")
	}
	if held, ended := sibling.Wait(); !held || len(ended) != 0 {
		t.Errorf("beside a live stray: held %t, with %v to shut", held, ended)
	}
	first.Leave(true)
	<-sibling.resumed
	if held, ended := sibling.Wait(); !held || !ended[10] {
		t.Errorf("beside one that has ended: held %t, with %v to shut", held, ended)
	}
	sibling.Cleared(10)
	<-sibling.resumed
	sibling.Leave(false)
	if stranger.Leave(false); sibling.Held.Load() != 0 || len(b.peers) != 0 {
		t.Errorf("%d domains are remembered", len(b.peers))
	}
}

func TestAPeerShutsOnlyItsOwnConnections(t *testing.T) {
	var b Book
	old, _ := join(&b, 1, 10, 20)
	stranger, _ := join(&b, 2, 11, 21)
	asker, _ := join(&b, 1, 12, 22)
	for _, token := range []uint64{20, 21, 23} {
		asker.Shut(token)
	}
	<-old.givenUp
	select {
	case <-stranger.givenUp:
		t.Error("it shut another domain's")
	default:
	}
	if _, ok := join(&b, 1, 13, 23); ok {
		t.Error("a connection began after it was shut")
	}
}

func TestWhatIsRememberedIsBounded(t *testing.T) {
	var b Book
	asker, _ := join(&b, 0, 1, 1)
	for i := range uint64(2 * remembered) {
		o, _ := join(&b, 1+i, 1, 1)
		o.Leave(true)
		asker.Shut(2 + i)
	}
	if latest, _ := join(&b, 2*remembered, 2, 2); len(b.peers) != remembered+1 || len(b.shut) != remembered || latest.Held.Load() != 1 {
		t.Errorf("%d domains and %d tokens are remembered", len(b.peers), len(b.shut))
	}
}
