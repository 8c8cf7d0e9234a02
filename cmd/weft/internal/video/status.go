package video

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/weft/weft/cmd/weft/internal/cli"
	"github.com/weft/weft/frames"
)

// A gauge follows one connection for the status line.
type gauge struct {
	receiver string // "" on a receiver
	stats    func() frames.Stats
	times    *latencies

	connects  uint64
	since     time.Time // when the second that gives the rate began
	delivered uint64    // at that time
	rate      float64
}

// show keeps the status line up to date until stop, if there is one.
func show(status *cli.Status, gauges []*gauge) (stop func()) {
	if status == nil {
		return func() {}
	}
	update := func() {
		var parts []string
		for _, g := range gauges {
			parts = append(parts, g.read(status, len(gauges) > 1))
		}
		status.Set(strings.Join(parts, " | "))
	}
	done := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for tick := time.Tick(250 * time.Millisecond); ; {
			update()
			select {
			case <-tick:
			case <-done:
				return
			}
		}
	})
	return func() {
		close(done)
		drawing.Wait()
		update()
		status.Set("")
	}
}

// read also writes a lasting line for each new connection.
func (g *gauge) read(status *cli.Status, brief bool) string {
	st, now := g.stats(), time.Now()
	if st.Connects != g.connects {
		peer := g.receiver
		if st.Stream != nil {
			if peer = st.Stream.From.String(); st.Stream.Name != "" {
				peer = fmt.Sprintf("%q at %s", st.Stream.Name, peer)
			}
		}
		fmt.Fprintf(status, "connected to %s over %s\n", peer, st.Provider)
		g.connects, g.since, g.delivered = st.Connects, now, st.Delivered
	}
	if took := now.Sub(g.since); took >= time.Second {
		g.rate, g.since, g.delivered = float64(st.Delivered-g.delivered)/took.Seconds(), now, st.Delivered
	}
	state := "connected"
	switch {
	case st.Connected && brief:
		state = fmt.Sprintf("%.0f/s", g.rate)
	case st.Connected:
	case st.Connects > 0 && st.Err != nil:
		state = "LOST"
	default:
		state = "waiting"
	}
	if brief {
		return fmt.Sprintf("%s %s, %d dropped", g.receiver, state, st.Dropped)
	}
	g.times.mu.Lock()
	defer g.times.mu.Unlock()
	return fmt.Sprintf("%s: %d delivered, %d dropped, %d late, %.1f frames/s, p99 %.1f ms",
		state, st.Delivered, st.Dropped, g.times.late, g.rate, float64(g.times.quantile(0.99))/1e3)
}
