package main

// A bug is one edit to a source file: its only occurrence of old becomes new.
type bug struct {
	name, file string
	old, new   string
}

var bugs = []bug{
	{"ack-not-awaited", "internal/wire/native/ack.go", // a Delivered write completes when it has been sent
		"\tif o.Level != work.Delivered {", "\tif o.Level != work.Delivered || o.Fence {"},
	{"reset-reads-as-eof", "internal/wire/native/close.go", // a peer that dies looks like one that has closed
		"case w.theirs != silent && !w.Inbox.Shut,", "case w.theirs != silent && !w.Inbox.Shut, errors.Is(cause, io.EOF),"},
	{"close-forgets-small-sends", "internal/wire/lane.go", // the fast path does not count towards Close's report
		"p.Credit, p.Relied = p.Credit-n-inbox.MessageCost, p.Sent", "p.Credit -= n + inbox.MessageCost"},
	{"withdrawal-keeps-credit", "internal/inbox/message.go", // each withdrawn message shrinks the window for good
		"\ts.unmatch(m)\n\ts.free(m)\n}", "\ts.unmatch(m)\n\tm.paid = true\n\ts.free(m)\n}"},
	{"late-want-panics", "internal/wire/native/message.go", // the answer to a send that has been withdrawn is not expected
		"if o == nil || o.Kind != work.Send ||", "if o.Kind != work.Send ||"},
	{"small-send-overtakes", "internal/wire/lane.go", // the fast path passes sends that wait for credit
		"return uint32(p.InTheWay)|", "return uint32(p.InTheWay&^Sending)|"},
	{"buffer-kept-by-reference", "internal/provider/iwarp/send.go", // a cancelled send's buffer is returned while still queued
		"if r.keep(); r.last {", "if r.last {"},
	{"full-socket-not-watched", "internal/provider/iwarp/qp.go", // nothing waits for room in the socket
		"q.sock.arm(!q.stalled, unsent)", "q.sock.arm(!q.stalled, false)"},
	{"short-write-repeats", "internal/provider/iwarp/stream.go", // a payload that left in part is resumed at the wrong byte
		"r.b, r.pos = r.b[k:], s.head", "r.b, r.pos = r.b[:len(r.b)-k], s.head"},
	{"late-timeout", "internal/progress/tick.go", // a silent peer is noticed one tick too late
		"max(int(s.timeout/s.period)-1, 3)", "max(int(s.timeout/s.period), 3)"},
	{"receive-dies-with-peer", "internal/inbox/sender.go", // an endpoint's receive from anyone is left behind by a lost peer
		"\t\t\tin.retry(r) //", "\t\t\tr.node.Remove() //"},
	{"notice-not-held", "internal/wire/native/access.go", // a notice does not wait to hear whether earlier writes were refused
		"\tcase o.Seq > w.acked:\n\t\treturn false\n", ""},
	{"loss-not-carried", "internal/link/peer.go", // a Peer connects again without a word of what was lost
		"p.loss, p.live = new(*loss), nil", "p.live = nil"},
	{"strays-not-awaited", "internal/wire/native/stray.go", // a new connection does not have the old one shut
		"held, ended := w.Strays.Wait()", "held, ended := false, map[uint64]bool{}"},
	{"abort-does-not-reset", "internal/wire/port.go", // the socket goes on sending after Abort
		"p.Stream != nil && !orderly", "p.Stream != nil && !orderly && false"},
	{"given-back-without-its-start", "internal/inbox/giveback.go", // a cancelled receive keeps what had arrived
		"r.Gather(m.buffered[:max(m.got, m.Fetched)], 0)", "r.Gather(m.buffered[:m.got], 0)"},
	{"one-queue-for-all", "internal/wire/native/access.go", // a blocking write holds up all that comes after it
		"if !o.Posted() && class(", "if false && class("},
	{"queue-is-no-progress", "internal/wire/native/strides.go", // closing does not hear that data is still arriving
		"p.Flags&packet.FlagArriving != 0 && w.expecting()", "p.Flags&packet.FlagArriving != 0 && false"},
	{"peer-is-an-address", "internal/link/identity.go", // a successor, or a neighbour behind one translator, takes a peer's place
		"if at.named || at.life == c.ID {", "if at.named || at.life != 0 {"},
	{"notice-before-its-blocks", "internal/wire/list.go", // the notice of a list does not wait for the writes to its other regions
		"\t\treturn o.Pending == 0\n", "\t\treturn true\n"},
	{"late-answer-keeps-credit", "internal/inbox/deliver.go", // each answer that is dropped shrinks the window for good
		"case s.Shut || r == nil && h.Answers():", "case r == nil && h.Answers():\n\tcase s.Shut:"},
	{"peek-loses-its-message", "internal/inbox/claim.go", // a message that arrives for a waiting peek is not left for others
		"\t\ts.route(m, true)\n\tcase work.Discard:", "\t\ts.drop(m)\n\tcase work.Discard:"},
	{"wide-heads-fill-the-window", "internal/wire/native/window.go", // unreceived long messages leave no room for a later tag
		"\t\tneeds += w.window / 4\n", ""},
	{"run-keeps-its-first-tag", "internal/wire/native/run.go", // the third of a run is compared with the first one's tag, and not the second's
		"last.sent+1, tag, len(p)", "last.sent+1, last.tag, len(p)"},
	{"slot-granted-while-lent", "frames/session.go", // a reconnection frees the frames that the program holds
		"b.loan%2 == 0 && !slices.Contains(r.ready, b)", "!slices.Contains(r.ready, b)"},
	{"missed-not-carried", "frames/session.go", // a replaced frame takes its count of losses with it
		"b.missed += old.missed + 1", "b.missed++"},
	{"confirmed-out-of-turn", "frames/stream.go", // one frame's confirmation also counts for those before it
		"len(st.unsettled) > 0 && st.unsettled[0].confirmed", "len(st.unsettled) > 0 && st.unsettled[0].seq <= c.seq"},
	{"flush-answered-early", "internal/memory/syncer.go", // a flush is answered before its sync
		"\t\t\tif err := s.persist(ranges); err != nil {", "\t\t\tanswer(batch, v, nil)\n\t\t\terr := s.persist(ranges)\n\t\t\tif batch = batch[:0]; err != nil {"},
	{"old-writer-not-fenced", "pmem/claim.go", // a claim leaves the last claimant connected
		"if old := cl.holder; old != nil {", "if old := cl.holder; old != nil && old.Context().Err() != nil {"},
}
