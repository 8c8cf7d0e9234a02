package main

// A bug is one edit to a source file: its only occurrence of old becomes new.
type bug struct {
	name, file string
	old, new   string
}

var bugs = []bug{
	{"ack-not-awaited", "internal/wire/native/access.go", // a Delivered write completes when it has been sent
		"func (w *Wire) written(o *wire.Op) {\n\tif o.Level != work.Delivered {", "func (w *Wire) written(o *wire.Op) {\n\tif o.Level != work.Delivered || o.Fence {"},
	{"reset-reads-as-eof", "internal/wire/native/close.go", // a peer that dies looks like one that has closed
		"case w.theirs != silent && !w.Inbox.Shut,", "case w.theirs != silent && !w.Inbox.Shut, errors.Is(cause, io.EOF),"},
	{"close-forgets-small-sends", "internal/wire/lane.go", // the fast path does not count towards Close's report
		"p.Credit, p.Relied = p.Credit-n-inbox.MessageCost, p.Sent", "p.Credit -= n + inbox.MessageCost"},
	{"withdrawal-keeps-credit", "internal/inbox/message.go", // each withdrawn message shrinks the window for good
		"\ts.in.unwait(m)\n\ts.refund(m.head)\n", "\ts.in.unwait(m)\n"},
	{"late-want-panics", "internal/wire/native/message.go", // the answer to a send that has been withdrawn is not expected
		"if o == nil || o.Kind != work.Send ||", "if o.Kind != work.Send ||"},
	{"small-send-overtakes", "internal/wire/lane.go", // the fast path passes sends that wait for credit
		"return p.InTheWay == 0 &&", "return p.InTheWay&^Sending == 0 &&"},
	{"buffer-kept-by-reference", "internal/provider/iwarp/send.go", // a cancelled send's buffer is returned while still queued
		"\t\t\tr.keep()\n", ""},
	{"full-socket-not-watched", "internal/provider/iwarp/qp.go", // nothing waits for room in the socket
		"q.sock.arm(!q.stalled, unsent)", "q.sock.arm(!q.stalled, false)"},
	{"short-write-repeats", "internal/provider/iwarp/stream.go", // a payload that left in part is resumed at the wrong byte
		"r.b, r.pos = r.b[k:], s.head", "r.b, r.pos = r.b[:len(r.b)-k], s.head"},
	{"late-timeout", "internal/progress/tick.go", // a silent peer is noticed one tick too late
		"max(int(s.timeout/s.period)-1, 3)", "max(int(s.timeout/s.period), 3)"},
	{"receive-dies-with-peer", "internal/inbox/sender.go", // an endpoint's receive from anyone is left behind by a lost peer
		"\t\t\tin.retry(r) //", "\t\t\tr.node.Remove() //"},
	{"slot-granted-while-lent", "frames/session.go", // a reconnection frees the frames that the program holds
		"b.loan%2 == 0 && !slices.Contains(r.ready, b)", "!slices.Contains(r.ready, b)"},
	{"missed-not-carried", "frames/session.go", // a replaced frame takes its count of losses with it
		"b.missed += old.missed + 1", "b.missed++"},
	{"flush-answered-early", "internal/memory/syncer.go", // a flush is answered before its sync
		"\t\t\tif err := s.persist(ranges); err != nil {", "\t\t\tanswer(batch, v)\n\t\t\terr := s.persist(ranges)\n\t\t\tif batch = batch[:0]; err != nil {"},
	{"old-writer-not-fenced", "pmem/claim.go", // a claim leaves the last claimant connected
		"if old := cl.holder; old != nil {", "if old := cl.holder; old != nil && old.Context().Err() != nil {"},
}
