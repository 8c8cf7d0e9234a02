//go:build race

package race

import (
	"bytes"
	"net"
	"os"
	"os/exec"
	"runtime"
	"testing"
	"time"
	"weak"
)

func port(n int) net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: n} }

// crowd makes connections whose handshakes all overlap. Each is given as the dialer's
// port and the one that the listener sees, which differ behind a proxy.
func crowd(ports ...[2]int) (dialers, listeners []End) {
	for range ports {
		dialers, listeners = append(dialers, Begin("test")), append(listeners, Begin("test"))
	}
	for i, p := range ports {
		listeners[i].Connected(port(1), port(p[1]), false)
		dialers[i].Connected(port(p[0]), port(1), true)
	}
	return dialers, listeners
}

// A probe has one goroutine write and then call first, and another call second and then write.
type probe struct {
	name          string
	ordered       bool
	first, second func()
}

func probes() []probe {
	d, l := crowd([2]int{2, 2}, [2]int{3, 3}, [2]int{4, 5})
	_, later := crowd([2]int{6, 7})
	var count Int32
	var pool Pool
	var word, other Word
	early, late := NewTimer(time.Hour), NewTimer(time.Hour)
	nap := func(t *Timer) {
		for range 20 { // to meet on some processor
			t.Reset(time.Microsecond)
			<-t.C
		}
	}
	return []probe{
		{"dialer to listener", true, d[0].Release, l[0].Acquire},
		{"listener to dialer", true, l[0].Release, d[0].Acquire},
		{"through a proxy", true, d[2].Release, l[2].Acquire},
		{"back through a proxy", true, l[2].Release, d[2].Acquire},
		{"one word", true, func() { word.Add(1) }, func() { word.Load() }},
		{"receiver to sender", false, l[0].Acquire, d[0].Release},
		{"both ends send", false, l[0].Release, d[0].Release},
		{"an end to itself", false, d[0].Release, d[0].Acquire},
		{"another connection", false, d[0].Release, l[1].Acquire},
		{"a direct one to a proxied one", false, d[0].Release, l[2].Acquire},
		{"a proxied one to a direct one", false, d[2].Release, l[0].Acquire},
		{"a later proxied one", false, d[2].Release, later[0].Acquire},
		{"two words", false, func() { word.Add(1) }, func() { other.Load() }},
		{"a count", false, func() { count.Add(1) }, func() { count.Add(1) }},
		{"timers", false, func() { nap(early) }, func() { nap(late) }},
		{"a pool", false, func() { pool.Put(&count) }, func() { pool.Get() }},
	}
}

// A report fails the process, so each probe has its own.
func TestOrder(t *testing.T) {
	const variable = "WEFT_TEST_PROBE"
	for _, p := range probes() {
		switch os.Getenv(variable) {
		case p.name:
			p.run()
		case "":
			cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestOrder$")
			cmd.Env = append(os.Environ(), variable+"="+p.name, "GORACE=atexit_sleep_ms=0")
			out, err := cmd.CombinedOutput()
			if p.ordered && err != nil || !p.ordered && !bytes.Contains(out, []byte("probe.run")) {
				t.Errorf("%s: ordered should be %t, but: %v\n%s", p.name, p.ordered, err, out)
			}
		}
	}
}

func (p probe) run() {
	x, turn := new(int), make(chan struct{})
	go func() {
		*x = 1
		p.first()
		Hide()
		close(turn)
		Show()
	}()
	<-turn
	p.second()
	*x = 2
}

func TestEndsAreFreed(t *testing.T) {
	d, l := crowd([2]int{2, 2}, [2]int{3, 3})
	failed := Begin("test")
	failed.Abandon()
	gone := []weak.Pointer[mark]{weak.Make(failed.self), weak.Make(d[1].self), weak.Make(l[1].self)}
	stays := d[0]
	stays.Acquire()
	for i, p := range gone {
		for deadline := time.Now().Add(10 * time.Second); p.Value() != nil; runtime.GC() {
			if time.Now().After(deadline) {
				t.Fatalf("end %d outlives its connection", i)
			}
		}
	}
	runtime.KeepAlive(stays)
}
