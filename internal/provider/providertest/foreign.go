package providertest

import (
	"fmt"
	"math"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
)

// noticing is an end that keeps each notice as a packet that describes it.
type noticing struct{ *end }

func describe(data uint32, n int) []byte { return fmt.Appendf(nil, "%#x after %d bytes", data, n) }

func (e noticing) Notified(data uint32, n int) bool { return e.Packet(describe(data, n)) }

func writeNotify(p *pair) {
	if !p.a.qp.Limits().Immediate {
		p.lacks(p.known.Immediate, "the provider has no immediate data")
	}
	if !p.a.prov.Describe().Immediate {
		p.Error("the connection has immediate data, and the provider says that none can")
	}
	const most = 1<<20 + 1
	r := p.region(p.b, most, readWrite)
	notify := func(data uint32, n int) {
		p.until("credit", p.a.hasCredit)
		p.post(p.a, provider.Work{Kind: provider.WriteNotify, Buf: noise(n), Target: r.target, Operand: uint64(data)})
		p.a.sent++
	}
	notify(1, 8)
	p.expect(p.a, nil) // to a sink that takes no notices
	p.b.qp.Bind(noticing{p.b})
	for i, n := range []int{0, 1, 1000, 100_000, most} {
		data := math.MaxUint32 - 0x01020304*uint32(i)
		p.send(p.a, noise(5))
		notify(data, n)
		p.expect(p.a, noise(5), describe(data, n))
		p.equal("the memory written", r.Buf[:n], noise(n))
	}
}

// lend returns a case in which a buffer is lent for one kind of work. More work is
// then refused: because the loan is over, or if keep is set because it is a write.
func lend(kind provider.Kind, keep bool) func(*pair) {
	return func(p *pair) {
		lender, buf, got := capability[provider.Adapter](p, p.known.Lends, p.b.qp), noise(101)[1:], make([]byte, 100)
		access := map[provider.Kind]memory.Access{provider.Read: memory.Read, provider.Write: memory.Write}[kind]
		target := p.lend(lender, buf, access)
		if kind == provider.Write {
			p.written(target, buf, 1)
			copy(got, buf)
		} else {
			p.post(p.a, provider.Work{Kind: kind, Buf: got, Target: target})
			p.drain(p.a)
		}
		refused := provider.Work{Kind: provider.Write, Buf: noise(64), Target: target}
		if !keep {
			lender.Hide(loanID)
			refused.Kind = kind
		}
		p.refusedWork(refused)
		p.equal("a lent buffer", buf, got)
	}
}

func resize(p *pair) {
	const size = 2 * foreignMaxPacket
	l := p.listen()
	result := p.dial(p.ctx, l, nil)
	r := p.next(l)
	resizer, ok := r.(provider.Resizer)
	if ok {
		resizer.Resize(size)
	}
	if p.accept(r, nil, result); !ok {
		p.lacks(p.known.Resizes, "the provider's receives are its listener's")
	}
	p.post(p.a, provider.Work{Kind: provider.Send, Buf: noise(size)})
	p.expect(p.a, noise(size))
}
