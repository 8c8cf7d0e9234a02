//go:build libfabric

// The many forms of the calls that move data, each put as the most general. Descriptors are never needed.
#include "_cgo_export.h"

#define ONE(buf, len) .iov = &(struct iovec){(void *)(buf), len}, .count = 1
#define SOME .iov = iov, .count = count
#define AT(addr, key) .remote = &(struct fi_rma_iov){addr, SIZE_MAX, key}, .remote_count = 1 // as long as the local side
#define WHOLE(m) .iov = m->msg_iov, .count = m->iov_count, .peer = m->addr, .context = (uintptr_t)m->context, .data = m->data
#define USUAL WEFT_DEFAULTS
#define INJECT (FI_INJECT | WEFT_SILENT)
#define DATA FI_REMOTE_CQ_DATA
#define OWN(flags) ((flags) & ~(WEFT_DEFAULTS | WEFT_SILENT))

// CALL defines a call by its parameters, and the flags and other fields of the request that they make.
#define CALL(name, go, what, parameters, ...)                                   \
	static ssize_t name parameters                                          \
	{                                                                       \
		return go(ep, &(struct weft_request){.kind = what, .flags = __VA_ARGS__}); \
	}
#define EP struct fid_ep *ep
#define SOURCE const void *buf, size_t len
#define SINK void *buf, size_t len
#define IOV const struct iovec *iov, void **desc, size_t count
#define TO .peer = peer, .context = (uintptr_t)context

static ssize_t receive(struct fid_ep *ep, struct weft_request *r)
{
	struct weft_backlog *b = __atomic_load_n(&((struct weft_object *)ep)->backlog, __ATOMIC_RELAXED);
	if (!b || r->count != 1 || (r->flags & ~(WEFT_DEFAULTS | FI_COMPLETION | FI_MORE | DATA)) || __atomic_exchange_n(&b->locked, 1, __ATOMIC_ACQUIRE))
		return weftReceive(ep, r);
	size_t usual = __atomic_load_n(&b->usual, __ATOMIC_RELAXED);
	bool deferred = usual && b->count < WEFT_BACKLOG && (r->iov->iov_len <= WEFT_SHORT || r->iov->iov_len == usual);
	if (deferred) {
		struct weft_deferred *d = &b->slots[b->count];
		*d = (struct weft_deferred){ep, *r, *r->iov};
		d->request.iov = &d->iov;
		__atomic_store_n(&b->count, b->count + 1, __ATOMIC_RELEASE);
	}
	__atomic_store_n(&b->locked, 0, __ATOMIC_RELEASE);
	return deferred ? 0 : weftReceive(ep, r);
}

#define RECV(name, ...) CALL(name, receive, FI_MSG | FI_RECV, __VA_ARGS__)
#define SEND(name, ...) CALL(name, weftSend, FI_MSG | FI_SEND, __VA_ARGS__)
RECV(msg_recv, (EP, SINK, void *desc, fi_addr_t peer, void *context), USUAL, ONE(buf, len), TO)
RECV(msg_recvv, (EP, IOV, fi_addr_t peer, void *context), USUAL, SOME, TO)
RECV(msg_recvmsg, (EP, const struct fi_msg *m, uint64_t flags), OWN(flags), WHOLE(m))
SEND(msg_send, (EP, SOURCE, void *desc, fi_addr_t peer, void *context), USUAL, ONE(buf, len), TO)
SEND(msg_sendv, (EP, IOV, fi_addr_t peer, void *context), USUAL, SOME, TO)
SEND(msg_sendmsg, (EP, const struct fi_msg *m, uint64_t flags), OWN(flags), WHOLE(m))
SEND(msg_inject, (EP, SOURCE, fi_addr_t peer), INJECT, ONE(buf, len), .peer = peer)
SEND(msg_senddata, (EP, SOURCE, void *desc, uint64_t data, fi_addr_t peer, void *context), USUAL | DATA, ONE(buf, len), TO, .data = data)
SEND(msg_injectdata, (EP, SOURCE, uint64_t data, fi_addr_t peer), INJECT | DATA, ONE(buf, len), .peer = peer, .data = data)

struct fi_ops_msg weft_msg_ops = {
	sizeof weft_msg_ops, msg_recv, msg_recvv, msg_recvmsg, msg_send, msg_sendv, msg_sendmsg, msg_inject, msg_senddata, msg_injectdata,
};

#define TRECV(name, ...) CALL(name, receive, FI_TAGGED | FI_RECV, __VA_ARGS__)
#define TSEND(name, ...) CALL(name, weftSend, FI_TAGGED | FI_SEND, __VA_ARGS__)
TRECV(tag_recv, (EP, SINK, void *desc, fi_addr_t peer, uint64_t tag, uint64_t ignore, void *context), USUAL, ONE(buf, len), TO, .tag = tag, .ignore = ignore)
TRECV(tag_recvv, (EP, IOV, fi_addr_t peer, uint64_t tag, uint64_t ignore, void *context), USUAL, SOME, TO, .tag = tag, .ignore = ignore)
TRECV(tag_recvmsg, (EP, const struct fi_msg_tagged *m, uint64_t flags), OWN(flags), WHOLE(m), .tag = m->tag, .ignore = m->ignore)
TSEND(tag_send, (EP, SOURCE, void *desc, fi_addr_t peer, uint64_t tag, void *context), USUAL, ONE(buf, len), TO, .tag = tag)
TSEND(tag_sendv, (EP, IOV, fi_addr_t peer, uint64_t tag, void *context), USUAL, SOME, TO, .tag = tag)
TSEND(tag_sendmsg, (EP, const struct fi_msg_tagged *m, uint64_t flags), OWN(flags), WHOLE(m), .tag = m->tag)
TSEND(tag_inject, (EP, SOURCE, fi_addr_t peer, uint64_t tag), INJECT, ONE(buf, len), .peer = peer, .tag = tag)
TSEND(tag_senddata, (EP, SOURCE, void *desc, uint64_t data, fi_addr_t peer, uint64_t tag, void *context), USUAL | DATA, ONE(buf, len), TO, .tag = tag, .data = data)
TSEND(tag_injectdata, (EP, SOURCE, uint64_t data, fi_addr_t peer, uint64_t tag), INJECT | DATA, ONE(buf, len), .peer = peer, .tag = tag, .data = data)

struct fi_ops_tagged weft_tagged_ops = {
	sizeof weft_tagged_ops, tag_recv, tag_recvv, tag_recvmsg, tag_send, tag_sendv, tag_sendmsg, tag_inject, tag_senddata, tag_injectdata,
};

#define READ(name, ...) CALL(name, weftAccess, FI_RMA | FI_READ, __VA_ARGS__)
#define WRITE(name, ...) CALL(name, weftAccess, FI_RMA | FI_WRITE, __VA_ARGS__)
#define TARGET fi_addr_t peer, uint64_t addr, uint64_t key
#define TARGETS(m) .remote = m->rma_iov, .remote_count = m->rma_iov_count
READ(rma_read, (EP, SINK, void *desc, TARGET, void *context), USUAL, ONE(buf, len), TO, AT(addr, key))
READ(rma_readv, (EP, IOV, TARGET, void *context), USUAL, SOME, TO, AT(addr, key))
READ(rma_readmsg, (EP, const struct fi_msg_rma *m, uint64_t flags), OWN(flags), WHOLE(m), TARGETS(m))
WRITE(rma_write, (EP, SOURCE, void *desc, TARGET, void *context), USUAL, ONE(buf, len), TO, AT(addr, key))
WRITE(rma_writev, (EP, IOV, TARGET, void *context), USUAL, SOME, TO, AT(addr, key))
WRITE(rma_writemsg, (EP, const struct fi_msg_rma *m, uint64_t flags), OWN(flags), WHOLE(m), TARGETS(m))
WRITE(rma_inject, (EP, SOURCE, TARGET), INJECT, ONE(buf, len), .peer = peer, AT(addr, key))
WRITE(rma_writedata, (EP, SOURCE, void *desc, uint64_t data, TARGET, void *context), USUAL | DATA, ONE(buf, len), TO, AT(addr, key), .data = data)
WRITE(rma_injectdata, (EP, SOURCE, uint64_t data, TARGET), INJECT | DATA, ONE(buf, len), .peer = peer, AT(addr, key), .data = data)

struct fi_ops_rma weft_rma_ops = {
	sizeof weft_rma_ops, rma_read, rma_readv, rma_readmsg, rma_write, rma_writev, rma_writemsg, rma_inject, rma_writedata, rma_injectdata,
};

// An atomic's form is 0, FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC.
#define ATOMIC(name, form, parameters, flags, message, ...)             \
	static ssize_t name parameters                                  \
	{                                                               \
		return weftAtomic(ep, form, flags, message, __VA_ARGS__); \
	}
#define ROW(buf) &(struct fi_ioc){(void *)(buf), count}, 1
#define NONE NULL, 0
#define MESSAGE(context, ...) (&(struct fi_msg_atomic){__VA_ARGS__, peer, &(struct fi_rma_ioc){addr, SIZE_MAX, key}, 1, datatype, op, context, 0})
#define SINGLE(context) MESSAGE(context, &(struct fi_ioc){(void *)buf, count}, NULL, 1)
#define SEVERAL MESSAGE(context, iov, NULL, count)
#define VALUES const void *buf, size_t count
#define IOC const struct fi_ioc *iov, void **desc, size_t count
#define COMPARES const struct fi_ioc *compares, void **compare_desc, size_t compare_count
#define RESULTS struct fi_ioc *results, void **result_desc, size_t result_count
#define HOW TARGET, enum fi_datatype datatype, enum fi_op op
ATOMIC(atomic_write, 0, (EP, VALUES, void *desc, HOW, void *context), USUAL, SINGLE(context), NONE, NONE)
ATOMIC(atomic_writev, 0, (EP, IOC, HOW, void *context), USUAL, SEVERAL, NONE, NONE)
ATOMIC(atomic_writemsg, 0, (EP, const struct fi_msg_atomic *m, uint64_t flags), OWN(flags), m, NONE, NONE)
ATOMIC(atomic_inject, 0, (EP, VALUES, HOW), INJECT, SINGLE(NULL), NONE, NONE)
ATOMIC(atomic_fetch, FI_FETCH_ATOMIC, (EP, VALUES, void *desc, void *result, void *result_desc, HOW, void *context), USUAL, SINGLE(context), NONE, ROW(result))
ATOMIC(atomic_fetchv, FI_FETCH_ATOMIC, (EP, IOC, RESULTS, HOW, void *context), USUAL, SEVERAL, NONE, results, result_count)
ATOMIC(atomic_fetchmsg, FI_FETCH_ATOMIC, (EP, const struct fi_msg_atomic *m, RESULTS, uint64_t flags), OWN(flags), m, NONE, results, result_count)
ATOMIC(atomic_compare, FI_COMPARE_ATOMIC, (EP, VALUES, void *desc, const void *compare, void *compare_desc, void *result, void *result_desc, HOW, void *context),
       USUAL, SINGLE(context), ROW(compare), ROW(result))
ATOMIC(atomic_comparev, FI_COMPARE_ATOMIC, (EP, IOC, COMPARES, RESULTS, HOW, void *context), USUAL, SEVERAL, compares, compare_count, results, result_count)
ATOMIC(atomic_comparemsg, FI_COMPARE_ATOMIC, (EP, const struct fi_msg_atomic *m, COMPARES, RESULTS, uint64_t flags), OWN(flags), m, compares, compare_count,
       results, result_count)

#define VALID(name, form)                                                           \
	static int name(EP, enum fi_datatype datatype, enum fi_op op, size_t *count) \
	{                                                                           \
		struct fi_atomic_attr attr = {0};                                   \
		int err = weftQueryAtomic(NULL, datatype, op, &attr, form);         \
		*count = attr.count;                                                \
		return err;                                                         \
	}
VALID(valid_write, 0)
VALID(valid_fetch, FI_FETCH_ATOMIC)
VALID(valid_compare, FI_COMPARE_ATOMIC)

struct fi_ops_atomic weft_atomic_ops = {
	sizeof weft_atomic_ops, atomic_write,	atomic_writev,	 atomic_writemsg,   atomic_inject, atomic_fetch, atomic_fetchv,
	atomic_fetchmsg,	atomic_compare, atomic_comparev, atomic_comparemsg, valid_write,   valid_fetch,	 valid_compare,
};
