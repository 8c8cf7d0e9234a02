package inbox

import "github.com/weft/weft/internal/work"

type notice struct {
	data uint64
	n    int
	from *Sender
}

// NoticeRoom returns the peer's credit for notices.
func (s *Sender) NoticeRoom() int { return s.noticeRoom }

// NoticeSpace is Space for notices.
func (s *Sender) NoticeSpace() int { return s.noticeRoom + s.owedNotices }

// Notify takes the notice of a write of n bytes.
func (s *Sender) Notify(data uint64, n int) {
	s.source.Heat()
	if s.Shut {
		s.SkipNotice()
	} else if s.noticeRoom--; s.in.noticeWaits.Empty() {
		*s.in.unread.Push() = notice{data, n, s}
	} else {
		s.noticed(s.in.noticeWaits.First(), data, n)
		s.in.engine.Enough(false) // an acknowledgement may be asked for right behind it
	}
}

// SkipNotice accounts for a notice that is thrown away.
func (s *Sender) SkipNotice() {
	s.noticeRoom--
	s.refundNotice()
}

func (in *Inbox) beginNotice(r *Receive) {
	switch {
	case in.unread.Len() > 0:
		n := in.unread.Pop()
		n.from.noticed(r, n.data, n.n)
		n.from.wire.Hurry()
	case in.refusal != nil:
		r.Fail(in.refusal)
	default:
		in.noticeWaits.Push(&r.node)
	}
}

func (s *Sender) noticed(r *Receive, data uint64, n int) {
	s.account.Done[work.Notice].Add(n)
	s.refundNotice()
	r.complete(&work.Completion{N: n, Data: data, From: s.peer})
}

func (s *Sender) refundNotice() {
	if s.owedNotices++; s.owedNotices >= Notices/4 || s.tellAt == 0 {
		s.tell()
	}
}
