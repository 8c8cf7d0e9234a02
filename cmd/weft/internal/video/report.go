package video

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/weft/weft/cmd/weft/internal/cli"
	"github.com/weft/weft/frames"
)

// Report is one side's account of a stream, and its JSON row.
type Report struct {
	Side        string  `json:"side"`               // "send" or "recv"
	Receiver    string  `json:"receiver,omitempty"` // a sender's
	Name        string  `json:"name,omitempty"`
	Provider    string  `json:"provider"`
	Size        int     `json:"size"` // of the largest frame
	Sent        *uint64 `json:"sent,omitempty"`
	Delivered   uint64  `json:"delivered"`
	Dropped     uint64  `json:"dropped"`
	Late        uint64  `json:"late"`
	LateAfter   int64   `json:"late_after_us"`
	Timed       uint64  `json:"timed"` // the frames whose latency is known
	P50         uint64  `json:"p50_us"`
	P99         uint64  `json:"p99_us"`
	Max         int64   `json:"max_us"`
	Seconds     float64 `json:"seconds"` // from the first frame to the last
	FPS         float64 `json:"fps"`
	MBPerSecond float64 `json:"mb_per_s"`
	Reconnects  int     `json:"reconnects"`
	Error       string  `json:"error,omitempty"`

	latencies *latencies
}

// A tally counts the frames that pass one point.
type tally struct {
	first, last time.Time
	n, bytes    uint64
	largest     int
}

func (t *tally) add(size int) {
	if t.last = time.Now(); t.n == 0 {
		t.first = t.last
	}
	t.n, t.bytes, t.largest = t.n+1, t.bytes+uint64(size), max(t.largest, size)
}

// newReport is called once the sender or receiver is closed.
func newReport(side string, st frames.Stats, t tally, l *latencies, err error) *Report {
	r := &Report{
		Side: side, Provider: st.Provider, Size: t.largest, Delivered: st.Delivered, Dropped: st.Dropped,
		Late: l.late, LateAfter: l.limit.Microseconds(), Timed: l.n,
		P50: l.quantile(0.5), P99: l.quantile(0.99), Max: l.longest.Microseconds(),
		Seconds: t.last.Sub(t.first).Seconds(), Reconnects: max(0, int(st.Connects)-1), latencies: l,
	}
	if side == "send" {
		r.Sent = &st.Sent
	}
	if r.Seconds > 0 && r.Delivered > 1 {
		r.FPS = float64(r.Delivered-1) / r.Seconds
		r.MBPerSecond = r.FPS * float64(t.bytes) / float64(t.n) / 1e6
	}
	if st.Stream != nil {
		r.Name = st.Stream.Name
	}
	if err != nil {
		r.Error = cli.Explain(err)
	}
	return r
}

// Print writes the report for people to read.
func (r *Report) Print(w io.Writer, histogram bool) {
	if r.Sent != nil {
		fmt.Fprintf(w, "sent %d, ", *r.Sent)
	}
	fmt.Fprintf(w, "delivered %d, dropped %d, late %d", r.Delivered, r.Dropped, r.Late)
	if r.LateAfter > 0 {
		fmt.Fprintf(w, " (over %.3f ms)", float64(r.LateAfter)/1e3)
	}
	fmt.Fprintf(w, "\n%.1f frames/s, %.1f MB/s for %.1f s over %s, reconnects %d\n",
		r.FPS, r.MBPerSecond, r.Seconds, cmp.Or(r.Provider, "no connection"), r.Reconnects)
	if r.Timed == 0 {
		return
	}
	fmt.Fprintf(w, "latency p50 %.3f ms, p99 %.3f ms, max %.3f ms (%d frames, on the sender's clock)\n",
		float64(r.P50)/1e3, float64(r.P99)/1e3, float64(r.Max)/1e3, r.Timed)
	if histogram {
		r.latencies.draw(w)
	}
}
