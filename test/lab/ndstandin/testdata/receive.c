// Incoming DDP and RDMAP. Each handler returns 0, or the cause for a Terminate.
#include "standin.h"

// Layer, type and code.
enum {
	T_LOCAL = 0x1000, T_READ_KEY = 0x0100, T_READ_RANGE = 0x0101, T_RIGHTS = 0x0102, T_OPCODE = 0x0206, T_STREAM = 0x0207,
	T_WRITE_KEY = 0x1100, T_WRITE_RANGE = 0x1101, T_QUEUE = 0x1201, T_NO_BUFFER = 0x1202, T_MSN = 0x1203,
	T_OFFSET = 0x1204, T_TOO_LONG = 0x1205, T_VERSION = 0x1206, T_CRC = 0x2002,
};

static uint16_t malformed(uint16_t cause, const char *what) { return (uint16_t)violate(V_WIRE, cause, "the peer sent %s", what); }

uint16_t refuse_access(verdict v, bool read, uint32_t key, uint64_t at, uint32_t n) {
	violate(V_REMOTE_ACCESS, 0, "the peer's %s of %u bytes at %#llx with key %#x: %s", read ? "read" : "write", n, at, key, verdict_names[v]);
	if (v == BAD_RIGHTS) return T_RIGHTS;
	return (read ? T_READ_KEY : T_WRITE_KEY) + (v == BAD_RANGE);
}

static uint16_t on_write(stream *s, uint32_t key, uint64_t at, const uint8_t *p, uint32_t n) {
	if (!n) return 0;
	verdict v = check_access(s->qp, key, at, n, MR_REMOTE_WRITE);
	if (v != GRANTED) return refuse_access(v, false, key, at, n);
	memcpy((void *)at, p, n);
	return 0;
}

static uint16_t on_response(stream *s, uint32_t key, uint64_t at, const uint8_t *p, uint32_t n, bool last) {
	struct issued *i = &s->issued[s->issued_head];
	if (!s->n_issued) return malformed(T_OPCODE, "a read response that nobody asked for");
	uint32_t left = i->r.length - s->read_so_far;
	if (n > left || (last && n < left) || (n && (key != i->r.sink_key || at != i->r.sink + s->read_so_far)))
		return malformed(T_WRITE_RANGE, "a read response that does not match its request");
	s->acked = i->upto - !i->ack;
	complete_sends(s);
	if (!s->qp) return 0;
	if (n && !work_copy(s->qp, work_at(&s->qp->sq, i->upto - 1), s->read_so_far, (uint8_t *)p, n)) {
		qp_fail_at(s->qp, i->upto - 1, S_ACCESS_VIOLATION);
		return 0;
	}
	s->read_so_far = last ? 0 : s->read_so_far + n;
	if (!last) return 0;
	s->acked = i->upto;
	s->issued_head = (s->issued_head + 1) % MAX_READS;
	s->n_issued--;
	complete_sends(s);
	return 0;
}

static uint16_t on_send(stream *s, uint32_t msn, uint32_t offset, const uint8_t *p, uint32_t n, bool last, bool solicited) {
	qp *owner = s->qp;
	queue *q = &owner->rq;
	if (msn != s->peer_send_msn + 1) return malformed(T_MSN, "a send out of sequence");
	if (offset != s->received) return malformed(T_OFFSET, "a send with a gap");
	if (q->done == q->posted) return (uint16_t)violate(V_NO_RECEIVE, T_NO_BUFFER, "message %u arrived with no receive posted", msn);
	work *w = work_at(q, q->done);
	if (n > w->length - offset) {
		violate(V_SHORT_RECEIVE, 0, "message %u is longer than its receive of %u bytes", msn, w->length);
		qp_complete(owner, q, draw() % 2 ? S_BUFFER_OVERFLOW : S_DATA_OVERRUN, 0, false);
		return T_TOO_LONG;
	}
	if (!work_copy(owner, w, offset, (uint8_t *)p, n)) {
		qp_complete(owner, q, S_ACCESS_VIOLATION, 0, false);
		return T_LOCAL;
	}
	s->received = last ? 0 : offset + n;
	if (!last) return 0;
	s->peer_send_msn++;
	owner->must_hear = false;
	qp_complete(owner, q, 0, offset + n, solicited);
	return 0;
}

static uint16_t on_read(stream *s, uint32_t msn, const uint8_t *p, uint32_t n) {
	if (n != READ_SIZE) return malformed(T_STREAM, "a read request of the wrong size");
	if (msn != ++s->peer_read_msn) return malformed(T_MSN, "a read request out of sequence");
	read_request r = {
		.sink_key = (uint32_t)get_be(p, 4), .sink = get_be(p + 4, 8), .length = (uint32_t)get_be(p + 12, 4),
		.key = (uint32_t)get_be(p + 16, 4), .source = get_be(p + 20, 8),
	};
	uint32_t most = s->reads_in || !r.length; // an empty read may only say that the peer is ready
	while (most < s->reads_in) most *= 2;     // siw rounds up
	if (s->n_owed >= most) return malformed(T_STREAM, "more reads at once than were agreed");
	verdict v = r.length ? check_access(s->qp, r.key, r.source, r.length, MR_REMOTE_READ) : GRANTED;
	if (v != GRANTED) return refuse_access(v, true, r.key, r.source, r.length);
	s->owed[(s->owed_head + s->n_owed++) % MAX_READS] = r;
	return 0;
}

// culprit finds the request that a Terminate's echoed header names, or else the oldest.
static uint64_t culprit(stream *s, const uint8_t *header, uint32_t n) {
	queue *q = &s->qp->sq;
	for (uint64_t i = q->done; n >= TAGGED_SIZE && i <= s->framed && i < q->posted; i++) {
		work *w = work_at(q, i);
		int opcode = header[1] & 15;
		if (opcode == RDMAP_READ && w->type == TYPE_READ) return i;
		if (opcode >= RDMAP_SEND && w->type == TYPE_SEND && w->msn == get_be(header + 10, 4)) return i;
		if (opcode == RDMAP_WRITE && w->type == TYPE_WRITE && w->key == get_be(header + 2, 4) &&
			get_be(header + 6, 8) - w->address < w->length) return i;
	}
	return q->done;
}

static void on_terminate(stream *s, const uint8_t *p, uint32_t n) {
	uint8_t kind = n >= 4 ? p[0] : 0, code = n >= 4 ? p[1] : 0;
	if (n >= 4 && p[2] & 7) kind = (uint8_t)(kind << 4 | kind >> 4); // little-endian siw
	status why = S_REMOTE_ERROR;
	if ((kind << 8 | code) == T_NO_BUFFER) why = S_IO_TIMEOUT;
	// Microsoft's tests expect the one, and its documents the other.
	if ((kind == T_READ_KEY >> 8 || kind == T_WRITE_KEY >> 8) && draw() % 2) why = S_ACCESS_VIOLATION;
	qp_fail_at(s->qp, culprit(s, p + 6, n > 6 ? n - 6 : 0), why);
}

static uint16_t on_segment(stream *s, const uint8_t *p, uint32_t n) {
	if ((p[0] & 3) != 1 || p[1] >> 6 != 1) return malformed(T_VERSION, "an unknown version of DDP or RDMAP");
	int opcode = p[1] & 15;
	bool last = p[0] & DDP_LAST;
	if (p[0] & DDP_TAGGED) {
		uint32_t key = (uint32_t)get_be(p + 2, 4);
		uint64_t at = get_be(p + 6, 8);
		if (opcode == RDMAP_WRITE) return on_write(s, key, at, p + TAGGED_SIZE, n - TAGGED_SIZE);
		if (opcode == RDMAP_RESPONSE) return on_response(s, key, at, p + TAGGED_SIZE, n - TAGGED_SIZE, last);
		return malformed(T_OPCODE, "an unknown tagged operation");
	}
	uint32_t queue = (uint32_t)get_be(p + 6, 4), msn = (uint32_t)get_be(p + 10, 4), offset = (uint32_t)get_be(p + 14, 4);
	p += UNTAGGED_SIZE, n -= UNTAGGED_SIZE;
	switch (opcode) {
	case RDMAP_SEND:
	case RDMAP_SOLICITED:
		return queue == 0 ? on_send(s, msn, offset, p, n, last, opcode == RDMAP_SOLICITED) : malformed(T_QUEUE, "a send on another queue");
	case RDMAP_READ:
		return queue == 1 ? on_read(s, msn, p, n) : malformed(T_QUEUE, "a read request on another queue");
	case RDMAP_TERMINATE:
		on_terminate(s, p, n);
		return 0;
	default:
		return malformed(T_OPCODE, "an operation that NetworkDirect lacks: an invalidation, immediate data or an atomic");
	}
}

// receive_frame returns the number of bytes it used, or 0 if it needs more.
uint32_t receive_frame(stream *s, const uint8_t *p, uint32_t n) {
	if (n < 2) return 0;
	uint32_t length = (uint32_t)get_be(p, 2), padded = (2 + length + 3) & ~3u, crc;
	if (n < padded + 4) return 0;
	s->heard = true;
	if (s->phase == AWAIT_READY) {
		stream_open(s);
		finish((object *)s->connector, R_ACCEPT, NULL, 0);
	}
	memcpy(&crc, p + padded, 4);
	const uint8_t *segment = p + 2;
	uint16_t cause;
	if (s->crc && crc != crc32c(p, padded)) terminate(s, malformed(T_CRC, "a frame with a wrong CRC"), NULL, 0);
	else if (length < (segment[0] & DDP_TAGGED ? TAGGED_SIZE : UNTAGGED_SIZE)) terminate(s, malformed(T_STREAM, "a frame shorter than its header"), NULL, 0);
	else if ((cause = on_segment(s, segment, length))) terminate(s, cause, segment, length);
	return padded + 4;
}
