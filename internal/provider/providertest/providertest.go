// Package providertest checks a provider against the contract in package provider.
//
// Every wait in the suite parks on Arm and Wake, so a lost wake-up in any state
// shows as a timeout. A case is skipped only when the provider lacks the
// capability that it is about, and is not [Known] to have it.
package providertest

import (
	"cmp"
	"net"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
)

// patience bounds a wait for something that must happen.
const patience = 60 * time.Second

// listenAddr is on loopback, except in the lab's guest, whose adapter is not.
func listenAddr() string {
	return net.JoinHostPort(cmp.Or(os.Getenv("RDMA_VM_ADDR"), "127.0.0.1"), "0")
}

// quiet is how long to watch for something that must not happen.
func quiet() time.Duration {
	if os.Getenv("RDMA_VM_ADDR") != "" {
		return time.Second
	}
	return 50 * time.Millisecond
}

// repeats is n, or a fifth of it with -short.
func repeats(n int) int {
	if testing.Short() {
		return n / 5
	}
	return n
}

// Run runs the suite. Providers made by open must be able to reach one another.
// No other test may run at the same time: allocations and goroutines are counted.
func (k Known) Run(t *testing.T, open provider.Opener) {
	before := goleak.IgnoreCurrent()
	for _, c := range []struct {
		name string
		run  func(*pair)
	}{
		{"PrivateData", privateData},
		{"TooMuchPrivateData", tooMuchData},
		{"Reject", reject},
		{"DialNobody", dialNobody},
		{"DialCancelled", dialCancelled},
		{"DialSlowPeer", dialSlowPeer},
		{"ManyDialers", manyDialers},
		{"SilentClients", silentClients},
		{"ListenerClose", listenerClose},
		{"CRC", crc},
	} {
		t.Run(c.name, func(t *testing.T) { c.run(k.newPair(t, open, false)) })
	}
	t.Run("ForeignResize", func(t *testing.T) { resize(k.newPair(t, open, true)) })

	const weft, foreign, both = 1, 2, 3
	for _, c := range []struct {
		name  string
		peers int
		run   func(*pair)
	}{
		{"Limits", both, limits},
		{"Packets", both, packets},
		{"Receives", both, receives},
		{"Backpressure", both, backpressure},
		{"StopAfterFalse", both, stopAfterFalse},
		{"Place", both, place},
		{"Rebind", both, rebind},
		{"Gather", weft, gather},
		{"Keep", weft, keep},
		{"Send", foreign, send},
		{"SendTooLong", foreign, sendTooLong},
		{"Pause", foreign, pause},
		{"Idle", both, idle},
		{"ArmWithWorkWaiting", both, armWithWork},
		{"PingPong", both, pingPong},
		{"WriteAndRead", both, writeAndRead},
		{"Order", both, order},
		{"ManyReads", both, manyReads},
		{"WriteDelivers", both, writeDelivers},
		{"WriteDeliversUnaided", both, writeDeliversUnaided},
		{"AtomicValues", both, atomicValues},
		{"AtomicsAgainstTheOwner", weft, atomicsAgainstTheOwner},
		{"AtomicNoRight", both, refusedAtomic(readWrite, 0, false)},
		{"AtomicMisaligned", weft, refusedAtomic(memory.AllAccess, 4, false)},
		{"AtomicPastEnd", weft, refusedAtomic(memory.AllAccess, 4088, false)},
		{"AtomicClosedRegion", weft, refusedAtomic(memory.AllAccess, 0, true)},
		{"Grant", weft, grant},
		{"Lend", weft, lendLong},
		{"LendInRegion", weft, lendInRegion},
		{"WriteNotify", foreign, writeNotify},
		{"LendToRead", foreign, lend(provider.Read, false)},
		{"LendToWrite", foreign, lend(provider.Write, false)},
		{"LendOneRight", foreign, lend(provider.Read, true)},
		{"Unpin", both, unpin},
		{"PeerCloses", both, peerCloses},
		{"PacketsBeforeFailure", both, packetsBeforeFailure},
		{"CloseInFlight", both, closeInFlight},
		{"Allocations", both, allocations},
	} {
		if c.peers&weft != 0 {
			t.Run(c.name, func(t *testing.T) { c.run(k.newPair(t, open, false).connect()) })
		}
		if c.peers&foreign != 0 {
			t.Run("Foreign"+c.name, func(t *testing.T) { c.run(k.newPair(t, open, true).connect()) })
		}
	}

	for _, m := range mistakes {
		for name, kind := range map[string]provider.Kind{"Write": provider.Write, "Read": provider.Read} {
			t.Run(name+m.name, func(t *testing.T) { m.run(k.newPair(t, open, false).connect(), kind) })
			t.Run("Foreign"+name+m.name, func(t *testing.T) { m.run(k.newPair(t, open, true).connect(), kind) })
		}
	}
	goleak.VerifyNone(t, before)
}
