// Outgoing DDP and RDMAP. One message is finished before the next begins.
//
// On RoCE a result means that the peer's adapter has acknowledged the request, and
// a request that the peer refuses fails. iWARP has no acknowledgement, so in that
// mode an empty read follows the requests, and their results wait for its answer.
#include "standin.h"

// Room that stays free for a Terminate.
enum { FULL = BUFFER_SIZE - MAX_PAYLOAD - 512 };

// tagged and untagged begin a frame and return the place for its payload; end_frame queues it.
static uint8_t *tagged(stream *s, int opcode, bool last, uint32_t key, uint64_t at) {
	uint8_t *p = s->out + s->out_end + 2;
	p[0] = DDP_TAGGED | (last ? DDP_LAST : 0) | 1;
	p[1] = (uint8_t)(0x40 | opcode);
	put_be(p + 2, 4, key);
	put_be(p + 6, 8, at);
	return p + TAGGED_SIZE;
}

static uint8_t *untagged(stream *s, int opcode, bool last, uint32_t queue, uint32_t msn, uint32_t offset) {
	uint8_t *p = s->out + s->out_end + 2;
	p[0] = (last ? DDP_LAST : 0) | 1;
	p[1] = (uint8_t)(0x40 | opcode);
	put_be(p + 2, 4, 0);
	put_be(p + 6, 4, queue);
	put_be(p + 10, 4, msn);
	put_be(p + 14, 4, offset);
	return p + UNTAGGED_SIZE;
}

static void end_frame(stream *s, uint8_t *end) {
	uint8_t *p = s->out + s->out_end;
	uint32_t n = (uint32_t)(end - p);
	put_be(p, 2, n - 2);
	while (n % 4) p[n++] = 0;
	uint32_t crc = s->crc ? crc32c(p, n) : 0;
	memcpy(p + n, &crc, 4);
	s->out_end += n + 4;
}

void send_empty_write(stream *s) { end_frame(s, tagged(s, RDMAP_WRITE, true, 1, 0)); }

// terminate fails the connection. The cause is layer, type and code; segment, if any, is at fault.
void terminate(stream *s, uint16_t cause, const uint8_t *segment, uint32_t n) {
	if (s->phase != OPEN) return;
	uint8_t *p = untagged(s, RDMAP_TERMINATE, true, 2, 1, 0);
	put_be(p, 4, (uint32_t)cause << 16);
	uint32_t echo = 0;
	if (segment) {
		bool read = !(segment[0] & DDP_TAGGED) && (segment[1] & 15) == RDMAP_READ && n >= UNTAGGED_SIZE + READ_SIZE;
		echo = segment[0] & DDP_TAGGED ? TAGGED_SIZE : UNTAGGED_SIZE + (read ? READ_SIZE : 0);
		p[2] = read ? 0xE0 : 0xC0;
		put_be(p + 4, 2, n);
		memcpy(p + 6, segment, echo);
		echo += 2;
	}
	end_frame(s, p + 4 + echo);
	qp_fail(s->qp);
}

void complete_sends(stream *s) {
	for (qp *p; (p = s->qp) && p->sq.done < s->framed;) {
		uint64_t i = p->sq.done;
		work *w = work_at(&p->sq, i);
		if (!w->window && i >= s->acked && (s->acks || i >= s->sent || w->type == TYPE_READ)) return;
		qp_complete(p, &p->sq, 0, 0, false);
	}
}

static void request_read(stream *s, read_request r, bool ack) {
	uint8_t *p = untagged(s, RDMAP_READ, true, 1, ++s->read_msn, 0);
	put_be(p, 4, r.sink_key);
	put_be(p + 4, 8, r.sink);
	put_be(p + 12, 4, r.length);
	put_be(p + 16, 4, r.key);
	put_be(p + 20, 8, r.source);
	end_frame(s, p + READ_SIZE);
	s->issued[(s->issued_head + s->n_issued++) % MAX_READS] = (struct issued){r, s->asked = s->framed, ack};
}

static void respond(stream *s) {
	read_request *r = &s->owed[s->owed_head];
	uint32_t n = min(r->length - s->offset, MAX_PAYLOAD);
	uint64_t at = r->source + s->offset;
	verdict v = n ? check_access(s->qp, r->key, at, n, MR_REMOTE_READ) : GRANTED;
	if (v != GRANTED) {
		terminate(s, refuse_access(v, true, r->key, at, n), NULL, 0);
		return;
	}
	bool last = s->offset + n == r->length;
	uint8_t *p = tagged(s, RDMAP_RESPONSE, last, r->sink_key, r->sink + s->offset);
	if (n) memcpy(p, (void *)at, n);
	end_frame(s, p + n);
	s->responding = !last;
	s->offset = last ? 0 : s->offset + n;
	if (last) s->owed_head = (s->owed_head + 1) % MAX_READS, s->n_owed--;
}

static void send_segment(stream *s, work *w) {
	uint32_t n = min(w->length - s->offset, MAX_PAYLOAD);
	bool last = s->offset + n == w->length;
	if (w->type == TYPE_SEND && !s->offset) w->msn = ++s->send_msn;
	uint8_t *p = w->type == TYPE_WRITE ? tagged(s, RDMAP_WRITE, last, w->key, w->address + s->offset)
		: untagged(s, w->flags & OP_SOLICIT ? RDMAP_SOLICITED : RDMAP_SEND, last, 0, w->msn, s->offset);
	if (!work_copy(s->qp, w, s->offset, p, n)) {
		qp_fail_at(s->qp, s->framed, S_ACCESS_VIOLATION);
		return;
	}
	end_frame(s, p + n);
	s->offset = last ? 0 : s->offset + n;
	if (!last) return;
	s->framed++;
	if (!(w->flags & OP_SILENT)) s->signalled = s->framed;
}

// A Bind or an Invalidate sends nothing, but its result waits for those before it.
static void use_window(stream *s, work *w) {
	status failure = window_execute(w);
	if (failure) {
		qp_fail_at(s->qp, s->framed, failure);
		return;
	}
	bool first = s->qp->sq.done == s->framed++;
	if (!first && !(w->flags & OP_SILENT)) s->signalled = s->framed;
	complete_sends(s);
}

// begin_request returns false if the request has to wait for earlier reads.
static bool begin_request(stream *s, work *w) {
	if (s->n_issued && (w->doom || w->flags & OP_FENCE)) return false;
	if (w->doom) {
		qp_fail_at(s->qp, s->framed, w->doom);
	} else if (w->window) {
		use_window(s, w);
	} else if (w->type == TYPE_READ) {
		if (s->n_issued >= s->reads_out) return false;
		s->framed++;
		uint32_t sink_key = w->n_sge ? key_of_local(w->sge[0].token) : 1;
		request_read(s, (read_request){sink_key, w->key, w->length, (uint64_t)w->sge[0].buffer, w->address}, false);
	} else {
		send_segment(s, w);
	}
	return true;
}

// transmit frames as much as fits in the stream's buffer.
void transmit(stream *s) {
	while (s->phase == OPEN && s->out_end < FULL) {
		queue *q = &s->qp->sq;
		bool idle = s->framed == q->posted;
		if (s->responding || (s->n_owed && !s->offset)) respond(s);
		else if (s->offset) send_segment(s, work_at(q, s->framed));
		else if (s->acks && s->signalled > s->asked && s->n_issued < (idle ? s->reads_out : 1))
			request_read(s, (read_request){.sink_key = 1, .key = 1}, true);
		else if (idle || !begin_request(s, work_at(q, s->framed))) return;
	}
}
