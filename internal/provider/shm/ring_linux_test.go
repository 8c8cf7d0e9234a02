package shm

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/race"
)

// anySize favours small packets, and those that fill their last line or just spill over.
func anySize(rng *rand.Rand, most int) int {
	n := rng.IntN(most>>rng.IntN(10) + 1)
	if rng.IntN(2) == 0 {
		n = n/line*line + line - recordHeader + rng.IntN(3) - 1
	}
	return min(n, most)
}

// A queue pair is a queue: it loses, repeats and alters nothing, an empty one takes any
// packet, and an end that parks is told when it can go on.
func TestPacketsAgainstAQueue(t *testing.T) {
	noise := make([]byte, 2*maxPacket)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // never fails
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			a, b := connect(t)
			var queue [][]byte
			quota := 0
			b.onPacket = func(p []byte) bool {
				if len(queue) == 0 || !bytes.Equal(p, queue[0]) {
					t.Fatalf("packet %d, of %d bytes, is not the one sent", b.packets, len(p))
				}
				queue, quota = queue[1:], quota-1
				return quota > 0
			}
			take := func(n int) {
				for quota = n; quota > 0; {
					did, err := b.Poll()
					if must(t, err); did == 0 {
						return
					}
				}
			}
			for range 150 {
				most := []int{100, 4000, maxPacket}[rng.IntN(3)]
				for range 1 << rng.IntN(10) {
					p := noise[rng.IntN(maxPacket):][:anySize(rng, most)]
					for tries := 0; !a.send(p); tries++ {
						if tries == 2 { // the first may have found room for a wrap only
							t.Fatalf("an empty ring has no room for %d bytes", len(p))
						}
						parked := a.Arm()
						if take(len(queue) + 1); parked {
							must(t, a.woken())
						}
						a.Disarm()
					}
					queue = append(queue, p)
				}
				take(rng.IntN(2*len(queue)) + 1)
			}
			if take(len(queue) + 1); len(queue) > 0 || a.writing() < 4*ringSize {
				t.Fatalf("%d packets never arrived, after %d laps", len(queue), a.writing()/ringSize)
			}
		})
	}
}

// Both ends park whenever they can, so a wake-up that is lost stops the test.
func TestNoWakeUpIsLost(t *testing.T) {
	a, b := connect(t)
	const rounds = 1500
	play := func(e *end, lead int) error {
		rng, p, want := rand.New(rand.NewPCG(1, 2)), make([]byte, maxPacket), 0
		for round := range 2 * rounds {
			count, size := 1, anySize(rng, maxPacket)
			if rng.IntN(50) == 0 {
				count, size = 40, maxPacket // more than the ring holds
			}
			sending := round%2 == lead
			if !sending {
				want += count
			}
			for sending && count > 0 || e.packets < want {
				if sending && e.send(p[:size]) {
					count--
				} else if did, err := e.Poll(); err != nil {
					return err
				} else if did == 0 {
					if err := e.park(); err != nil {
						return err
					}
				}
			}
		}
		return nil
	}
	other := make(chan error)
	go func() { other <- play(b, 1) }()
	must(t, errors.Join(play(a, 0), <-other))
}

// Attach reads the socket, where it may find the very message that would have
// woken the owner.
func TestAttachLeavesAParkedOwnerReachable(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // so that the watch does not see the message first
	a, b := connect(t)
	r := newRegion(t, pageSize, memory.Read)
	for range 200 {
		_, err := a.Poll()
		must(t, err)
		select {
		case <-a.Wake():
		default:
		}
		if !a.Arm() {
			t.Fatal("an idle end would not park")
		}
		share(t, b, a, r)
		b.send(nil)
		must(t, a.woken())
	}
}

// The doorbell is the only system call on the data path.
func TestNoDoorbellWhileAwake(t *testing.T) {
	a, b := connect(t)
	target, p := share(t, b, a, newRegion(t, pageSize, memory.AllAccess)), make([]byte, 1000)
	rung := func(e *end) bool {
		_, _, err := unix.Recvfrom(e.sock.fd, make([]byte, 1), unix.MSG_PEEK|unix.MSG_DONTWAIT)
		return err == nil
	}
	for _, e := range []*end{a, b} {
		e.Arm()
		e.Disarm()
		e.watch.Arm(false, false)
	}
	for range 5000 {
		a.send(p)
		_, errB := b.Poll()
		b.send(p)
		_, errA := a.Poll()
		must(t, errors.Join(errA, errB, a.work(provider.Write, p, target), a.work(provider.Read, p, target)))
		if rung(a) || rung(b) {
			t.Fatal("an end that was awake got a doorbell")
		}
	}
	b.Arm()
	if a.send(p); !rung(b) || a.packets < 4000 {
		t.Fatalf("the test shows nothing: %d packets crossed, and a parked end's doorbell was rung: %t", a.packets, rung(b))
	}
}

// A reader can go to sleep between a Put's look at it and the arrival of that record, if the Put has no fence.
func TestAReaderThatMissedAMessageIsWoken(t *testing.T) {
	if runtime.GOARCH != "amd64" || race.Enabled {
		t.Skip("every Put has its fence here")
	}
	poll, flush, arm := func(e *end) { _, _ = e.Poll() }, func(e *end) { e.Flush() }, func(e *end) { e.Arm() }
	for name, next := range map[string]func(*end){"Poll": poll, "Flush": flush, "Arm": arm} {
		a, b := connect(t)
		missed := func(puts int) bool {
			for range puts {
				if !a.Ring().Put(0, []byte("8 bytes.")) {
					t.Fatal("no room")
				}
			}
			b.mine.Sleep.Store(uint64(puts) << 1)
			next(a)
			b.mine.Sleep.Store(0)
			_, _, err := unix.Recvfrom(b.sock.fd, make([]byte, 64), unix.MSG_DONTWAIT)
			return err == nil
		}
		if !missed(1000) {
			t.Errorf("%s has not woken the reader", name)
		}
		if missed(100) {
			t.Errorf("after %s, a reader that has lately slept was left to a later fence", name)
		}
	}
}
