// Queue pairs: what may be posted, and how it completes.
#include "standin.h"

static const char *const type_names[] = {"Receive", "Send", "Bind", "Invalidate", "Read", "Write"};

// qp_complete ends the oldest request of a queue.
void qp_complete(qp *p, queue *q, status s, uint32_t bytes, bool solicited) {
	work *w = work_at(q, q->done++);
	free(w->copy);
	w->copy = NULL;
	if (!s && w->flags & OP_SILENT) return;
	if (s || w->type != TYPE_RECEIVE) bytes = draw();
	cq_add(q->cq, (nd_result){s, bytes, p->context, w->context, w->type}, solicited, &q->retired, q->done);
}

void qp_fail(qp *p) {
	p->failed = true;
	if (p->stream) stream_close(p->stream);
	while (p->sq.done < p->sq.posted) qp_complete(p, &p->sq, S_CANCELED, 0, false);
	while (p->rq.done < p->rq.posted) qp_complete(p, &p->rq, S_CANCELED, 0, false);
}

// What went before the culprit has succeeded, unless it is a read that lacks its answer.
void qp_fail_at(qp *p, uint64_t culprit, status s) {
	queue *q = &p->sq;
	while (q->done < min(culprit, q->posted) && work_at(q, q->done)->type != TYPE_READ) qp_complete(p, q, 0, 0, false);
	if (q->done < q->posted) qp_complete(p, q, s, 0, false);
	qp_fail(p);
}

// Drivers differ on whether the peer's disconnect flushes. If not, sending finds out.
void qp_peer_gone(qp *p) {
	p->peer_gone = true;
	if (settings.flush == FLUSH_ALWAYS || (settings.flush == FLUSH_SEED && draw() % 2)) qp_fail(p);
	else if (p->sq.done < p->sq.posted) qp_fail_at(p, 0, S_IO_TIMEOUT);
}

void qp_fail_users(cq *q) {
	for (object *o = live_objects(); o; o = o->next)
		if (o->class->kind == QP && (((qp *)o)->sq.cq == q || ((qp *)o)->rq.cq == q)) qp_fail((qp *)o);
}

static bool check_sge(qp *p, work *w, const nd_sge *e, const char *when) {
	uint32_t rights = w->type == TYPE_RECEIVE ? MR_LOCAL_WRITE : w->type == TYPE_READ ? MR_LOCAL_WRITE | MR_READ_SINK : 0;
	verdict v = check_access(p, key_of_local(e->token), (uint64_t)e->buffer, e->length, rights);
	if (v == GRANTED) return true;
	return violate(v == BAD_RIGHTS ? V_RIGHTS : V_UNREGISTERED, false, "%s of %u bytes at %p with token %#x, %s: %s",
		type_names[w->type], e->length, (void *)e->buffer, e->token, when, verdict_names[v]);
}

// work_copy moves n bytes between bytes and a request's buffers, which must still be registered.
bool work_copy(qp *p, work *w, uint32_t offset, uint8_t *bytes, uint32_t n) {
	if (w->doom) return false;
	if (w->copy) return memcpy(bytes, w->copy + offset, n);
	for (nd_sge *e = w->sge; n; e++) {
		if (offset >= e->length) {
			offset -= e->length;
			continue;
		}
		if (!check_sge(p, w, e, "in flight")) return false;
		uint32_t k = min(n, e->length - offset);
		if (w->type == TYPE_RECEIVE || w->type == TYPE_READ) memcpy(e->buffer + offset, bytes, k);
		else memcpy(bytes, e->buffer + offset, k);
		bytes += k, n -= k, offset = 0;
	}
	return true;
}

static status check_shape(qp *p, queue *q, work *w, const nd_sge *sge) {
	static const uint32_t known[] = {
		[TYPE_SEND] = OP_SILENT | OP_FENCE | OP_SOLICIT | OP_INLINE,
		[TYPE_BIND] = OP_SILENT | OP_FENCE | OP_ALLOW_READ | OP_ALLOW_WRITE,
		[TYPE_INVALIDATE] = OP_SILENT | OP_FENCE,
		[TYPE_READ] = OP_SILENT | OP_FENCE,
		[TYPE_WRITE] = OP_SILENT | OP_FENCE | OP_INLINE,
	};
	const nd_info *info = &p->o.adapter->info;
	const char *call = type_names[w->type];
	if (w->flags & ~known[w->type])
		return violate(V_FLAGS, S_INVALID_PARAMETER_N(w->type == TYPE_SEND ? 4 : w->type == TYPE_INVALIDATE ? 3 : 6), "%s with flags %#x", call, w->flags);
	if (w->n_sge && !sge) return violate(V_ARGUMENT, S_INVALID_PARAMETER_N(2), "%s with a count and no SGEs", call);
	uint32_t most = w->type == TYPE_READ ? min(q->max_sge, info->read_sge) : q->max_sge;
	if (w->n_sge > most && !(w->flags & OP_INLINE))
		return violate(V_LIMIT, S_DATA_OVERRUN, "%s with %u SGEs, over %u", call, w->n_sge, most);
	uint64_t length = 0;
	for (uint32_t i = 0; i < w->n_sge; length += sge[i++].length)
		if (!sge[i].length) return violate(V_EMPTY, S_INVALID_PARAMETER_N(2), "%s with an empty SGE, which hardware takes as 2 GiB", call);
	if (w->flags & OP_INLINE && length > p->inline_size)
		return violate(V_INLINE, S_BUFFER_OVERFLOW, "inline %s of %llu bytes, over %u", call, length, p->inline_size);
	if (length > info->transfer) return violate(V_LIMIT, S_BUFFER_OVERFLOW, "%s of %llu bytes, over %u", call, length, info->transfer);
	if (q->posted - q->retired == q->depth)
		return violate(V_LIMIT, S_NO_MORE_ENTRIES, "%s with all %u slots held; only a polled result frees them", call, q->depth);
	w->length = (uint32_t)length;
	return 0;
}

static status check_may_send(qp *p, work *w) {
	const char *call = type_names[w->type];
	if (!p->connected) return violate(V_ORDER, S_CONNECTION_INVALID, "%s before the connection is known to be complete", call);
	if (p->disconnected) return S_CONNECTION_INVALID;
	if (p->must_hear && !p->failed && !p->peer_gone)
		return violate(V_ORDER, S_CONNECTION_INVALID, "%s by iWARP's passive side before it has received anything", call);
	if (w->type == TYPE_READ && !p->may_read) return violate(V_LIMIT, S_INVALID_DEVICE_REQUEST, "Read with a read limit of 0");
	return 0;
}

static status admit(qp *p, queue *q, work *w, const nd_sge *sge) {
	status s = q == &p->sq ? check_may_send(p, w) : 0;
	return s ? s : check_shape(p, q, w, sge);
}

static void enqueue(qp *p, queue *q, work *w) {
	*work_at(q, q->posted++) = *w;
	if (p->failed) qp_fail(p);
	else if (q == &p->rq) return;
	else if (p->peer_gone) qp_fail_at(p, 0, S_IO_TIMEOUT);
	else stream_wake(p->stream);
}

static status post(qp *p, work w, const nd_sge *sge) {
	queue *q = w.type == TYPE_RECEIVE ? &p->rq : &p->sq;
	status s = admit(p, q, &w, sge);
	if (s) return s;
	if (w.flags & OP_INLINE) {
		uint8_t *to = w.copy = allocate(w.length + 1);
		for (uint32_t i = 0; i < w.n_sge; to += sge[i++].length) memcpy(to, sge[i].buffer, sge[i].length);
	} else {
		// An adapter takes the request, and fails it when it gets there.
		for (uint32_t i = 0; i < w.n_sge; i++) {
			w.sge[i] = sge[i];
			if (!check_sge(p, &w, &sge[i], "when posted")) w.doom = S_ACCESS_VIOLATION;
		}
	}
	if (q == &p->sq && w.length > settings.mtu && !w.doom) w.doom = S_IO_TIMEOUT;
	enqueue(p, q, &w);
	if (q == &p->sq && settings.remove_after && !--settings.remove_after) remove_device(p->o.adapter);
	return 0;
}

static wide Send(qp *p, void *context, const nd_sge *sge, uint32_t n, uint32_t flags) {
	WORKING_METHOD(p);
	return widen(post(p, (work){.type = TYPE_SEND, .context = context, .n_sge = n, .flags = flags}, sge));
}

static wide Receive(qp *p, void *context, const nd_sge *sge, uint32_t n) {
	WORKING_METHOD(p);
	return widen(post(p, (work){.type = TYPE_RECEIVE, .context = context, .n_sge = n}, sge));
}

static wide Bind(qp *p, void *context, region *r, window *m, const void *buffer, uint64_t size, uint32_t flags) {
	GUARD(check_working(&p->o, "BindWindow")); // a fault for Bind is a connector's or a listener's
	work w = {.type = TYPE_BIND, .context = context, .flags = flags, .window = m};
	TRY(check_argument(&p->o, r, REGION, __func__));
	TRY(check_argument(&p->o, m, WINDOW, __func__));
	TRY(admit(p, &p->sq, &w, NULL));
	TRY(window_bind(p, &w, r, (uint64_t)buffer, size));
	enqueue(p, &p->sq, &w);
	return widen(0);
}

static wide Invalidate(qp *p, void *context, window *m, uint32_t flags) {
	WORKING_METHOD(p);
	work w = {.type = TYPE_INVALIDATE, .context = context, .flags = flags, .window = m};
	TRY(check_argument(&p->o, m, WINDOW, __func__));
	TRY(admit(p, &p->sq, &w, NULL));
	window_invalidate(p, &w);
	enqueue(p, &p->sq, &w);
	return widen(0);
}

static wide Read(qp *p, void *context, const nd_sge *sge, uint32_t n, uint64_t at, uint32_t token, uint32_t flags) {
	WORKING_METHOD(p);
	work w = {.type = TYPE_READ, .context = context, .n_sge = n, .flags = flags, .address = at, .key = key_of_remote(token)};
	return widen(post(p, w, sge));
}

static wide Write(qp *p, void *context, const nd_sge *sge, uint32_t n, uint64_t at, uint32_t token, uint32_t flags) {
	WORKING_METHOD(p);
	work w = {.type = TYPE_WRITE, .context = context, .n_sge = n, .flags = flags, .address = at, .key = key_of_remote(token)};
	return widen(post(p, w, sge));
}

static wide Flush(qp *p) {
	METHOD(p);
	qp_fail(p);
	return widen(0);
}

static void fail(object *o) { qp_fail((qp *)o); }

static void destroy(object *o) {
	qp *p = (qp *)o;
	qp_fail(p);
	free(p->sq.ring);
	free(p->rq.ring);
}

static const struct qp_slots slots = {UNKNOWN_METHODS, Flush, Send, Receive, Bind, Invalidate, Read, Write};
static const struct class class = {.kind = QP, .iid = GUID_QP, .slots = &slots, .size = sizeof(qp), .destroy = destroy, .remove = fail};

static status check_size(int parameter, const char *what, uint32_t n, uint32_t least, uint32_t most) {
	if (n >= least && n <= most) return 0;
	return violate(V_LIMIT, S_INVALID_PARAMETER_N(parameter), "a queue pair with %s %u, not %u to %u", what, n, least, most);
}

wide CreateQueuePair(adapter *a, const GUID *iid, cq *recv, cq *send, void *context, uint32_t recv_depth,
	uint32_t send_depth, uint32_t recv_sge, uint32_t send_sge, uint32_t inline_size, void **out) {
	WORKING_METHOD(a);
	TRY(check_argument(&a->o, recv, CQ, __func__));
	TRY(check_argument(&a->o, send, CQ, __func__));
	TRY(check_size(5, "receive depth", recv_depth, 1, a->info.recv_depth));
	TRY(check_size(6, "initiator depth", send_depth, 1, a->info.send_depth));
	TRY(check_size(7, "receive SGEs", recv_sge, 0, a->info.recv_sge));
	TRY(check_size(8, "initiator SGEs", send_sge, 0, a->info.send_sge));
	TRY(check_size(9, "inline size", inline_size, 0, a->info.inline_size));
	TRY(create(&class, a, iid, NULL, out));
	qp *p = *out;
	p->context = context;
	p->inline_size = inline_size;
	p->rq = (queue){.cq = recv, .ring = allocate(recv_depth * sizeof(work)), .depth = recv_depth, .max_sge = recv_sge};
	p->sq = (queue){.cq = send, .ring = allocate(send_depth * sizeof(work)), .depth = send_depth, .max_sge = send_sge};
	return widen(0);
}
