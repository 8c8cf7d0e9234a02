//go:build linux && (amd64 || arm64)

package verbs

import (
	"net"
	"testing"

	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/adapter"
	"github.com/weft/weft/internal/provider/verbs/ibv"
	"github.com/weft/weft/internal/provider/verbs/ibv/standin"
)

// standInQP returns a queue pair on the stand-in. That has no connection manager to speak of, so it is put together here.
func standInQP(t testing.TB, env provider.Env) (*queue, *standin.State) {
	calls := standin.Load(t)
	must(t, ibv.Load())
	contexts, free, err := ibv.GetDevices()
	must(t, err)
	t.Cleanup(free)
	p := &verbs{env: env, set: adapter.NewSet(env)}
	d := &device{owner: p, context: contexts[0], quirks: quirksOf(mellanoxVendor, false)}
	d.Device = p.set.NewDevice(d, false)
	d.attr, err = d.context.QueryDeviceEx()
	must(t, err)
	d.pd, err = d.context.AllocPD()
	must(t, err)
	channel, err := ibv.CreateEventChannel()
	must(t, err)
	id, err := channel.CreateID(0, ibv.PortSpaceTCP)
	must(t, err)
	q, conn, err := d.openQueue(&endpoint{id: id}, provider.Options{}, nil)
	must(t, err)
	q.conn, q.end = conn, &endpoint{id: id}
	conn.Start(provider.Info{Local: &net.TCPAddr{}, Remote: &net.TCPAddr{}}, 16, 16, true)
	return q, calls
}

// The order is that of librdmacm, when it makes the queue pair.
func TestAMakersOptionsAreAgreed(t *testing.T) {
	if !standin.Alone(t) {
		return
	}
	q, calls := standInQP(t, testEnv())
	calls.Tracing = 1
	if q.offerOptions(q.end); calls.Trace() != "ibv_query_ece(qp)rdma_set_local_ece(id 15b3 7)" {
		t.Error("the queue pair's options were not offered")
	}
	for _, c := range []struct {
		vendor int32
		dialer bool
		want   string
	}{
		{0x15b3, true, "ibv_set_ece(qp 15b3 5)"}, {0x15b3, false, "ibv_set_ece(qp 15b3 5)"},
		{0x14e4, false, "ibv_set_ece(qp 15b3 0)"}, {0, true, "ibv_set_ece(qp 15b3 0)"}, {0, false, ""},
	} {
		calls.Vendor = c.vendor
		took := q.takeOptions(q.end, c.dialer)
		if got := calls.Trace(); got != "ibv_query_ece(qp)rdma_get_remote_ece(id)"+c.want || took != (c.want != "") {
			t.Errorf("%+v: %s", c, got)
		}
	}
}

func TestBatchIsOneCrossing(t *testing.T) {
	if !standin.Alone(t) {
		return
	}
	q, calls := standInQP(t, testEnv())
	const receives, batch = 32, 12
	if calls.PostRecvs != 1 || calls.Requests != receives {
		t.Errorf("%d receives took %d crossings, want %d in one", calls.Requests, calls.PostRecvs, receives)
	}
	conn := q.conn
	calls.Requests = 0
	buf := make([]byte, 1000)
	// AllocsPerRun calls this twice.
	allocs := testing.AllocsPerRun(1, func() {
		for range batch / 4 {
			if conn.Reserve(64) == nil {
				t.Fatal("no room for a packet")
			}
			conn.Commit()
			if !conn.Post(provider.Work{Kind: provider.Write, Buf: buf[:8]}) ||
				!conn.Post(provider.Work{Kind: provider.Write, Buf: buf}) ||
				!conn.Post(provider.Work{Kind: provider.Read, Buf: buf}) {
				t.Fatal("no room for work")
			}
		}
		conn.Flush()
	})
	if calls.PostSends != 2 || calls.Requests != 2*batch || allocs != 0 {
		t.Errorf("two batches of %d made %d requests in %d crossings, with %v allocations each",
			batch, calls.Requests, calls.PostSends, allocs)
	}
}
