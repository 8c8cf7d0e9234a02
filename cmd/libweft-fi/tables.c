//go:build libfabric

// The objects, and their tables of functions. libfabric's inline calls use most slots without a check.
#include "_cgo_export.h"

// These stand in any slot. No calling convention that weft is built for minds the arguments.
static ssize_t unsupported(void)
{
	return -FI_ENOSYS;
}

int weft_forked(void)
{
	weft_log(FI_LOG_WARN, "this process was forked from one that uses weft, and cannot use it: exec a program, or fork before fi_fabric");
	return -FI_EOPBADSTATE;
}

static ssize_t forked(void)
{
	return weft_forked();
}

static const char *forked_text(void)
{
	return "weft cannot be used in a forked child";
}

#define UNSUPPORTED ((void *)unsupported)

// OPENER defines a call that makes an object, and keeps its context from Go.
#define OPENER(name, go, parent_type, attr_type, type)                                                   \
	static int name(struct parent_type *parent, struct attr_type *attr, struct type **made, void *context) \
	{                                                                                                \
		int err = go(parent, attr, made);                                                        \
		if (!err)                                                                                \
			(*made)->fid.context = context;                                                  \
		return err;                                                                              \
	}
OPENER(open_domain, weftDomain, fid_fabric, fi_info, fid_domain)
OPENER(open_passive, weftPassive, fid_fabric, fi_info, fid_pep)
OPENER(open_eq, weftEQOpen, fid_fabric, fi_eq_attr, fid_eq)
OPENER(open_av, weftAVOpen, fid_domain, fi_av_attr, fid_av)
OPENER(open_cq, weftCQOpen, fid_domain, fi_cq_attr, fid_cq)
OPENER(open_endpoint, weftEndpoint, fid_domain, fi_info, fid_ep)
OPENER(open_counter, weftCounterOpen, fid_domain, fi_cntr_attr, fid_cntr)
OPENER(open_shared, weftSharedContext, fid_domain, fi_tx_attr, fid_stx)

struct fi_ops weft_object_ops = {
	sizeof weft_object_ops, .close = weftClose, .bind = weftBind, .control = weftControl, .ops_open = UNSUPPORTED, .ops_set = UNSUPPORTED,
};

static int open_domain2(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, uint64_t flags, void *context)
{
	return flags ? -FI_ENOSYS : open_domain(fabric, info, domain, context);
}

static struct fi_ops_fabric fabric_ops = {
	sizeof fabric_ops,	  .domain = open_domain,	  .passive_ep = open_passive, .eq_open = open_eq,
	.wait_open = UNSUPPORTED, .trywait = weftTrywait, .domain2 = open_domain2,
};

static int open_endpoint2(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep, uint64_t flags, void *context)
{
	return flags ? -FI_ENOSYS : open_endpoint(domain, info, ep, context);
}

static struct fi_ops_domain domain_ops = {
	sizeof domain_ops,
	.av_open = open_av,
	.cq_open = open_cq,
	.endpoint = open_endpoint,
	.scalable_ep = UNSUPPORTED,
	.cntr_open = open_counter,
	.poll_open = UNSUPPORTED,
	.stx_ctx = open_shared,
	.srx_ctx = UNSUPPORTED,
	.query_atomic = weftQueryAtomic,
	.query_collective = UNSUPPORTED,
	.endpoint2 = open_endpoint2,
};

static int register_attr(struct fid *domain, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **mr)
{
	int err = weftRegister(domain, attr, flags, mr);
	if (!err)
		(*mr)->fid.context = attr->context;
	return err;
}

static int register_vector(struct fid *domain, const struct iovec *iov, size_t count, uint64_t access, uint64_t offset, uint64_t key, uint64_t flags,
			   struct fid_mr **mr, void *context)
{
	struct fi_mr_attr attr = {.mr_iov = iov, .iov_count = count, .access = access, .offset = offset, .requested_key = key, .context = context};
	return register_attr(domain, &attr, flags, mr);
}

static int register_one(struct fid *domain, const void *buf, size_t len, uint64_t access, uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr,
			void *context)
{
	return register_vector(domain, &(struct iovec){(void *)buf, len}, 1, access, offset, key, flags, mr, context);
}

static struct fi_ops_mr mr_ops = {sizeof mr_ops, .reg = register_one, .regv = register_vector, .regattr = register_attr};

#define VERDICTS (flags & FI_SYNC_ERR ? context : NULL)

static int insert(struct fid_av *av, const void *addr, size_t count, fi_addr_t *fi_addr, uint64_t flags, void *context)
{
	return weftAVInsert(av, addr, count, fi_addr, flags, VERDICTS);
}

static int insert_range(struct fid_av *av, const char *node, size_t nodes, const char *service, size_t services, fi_addr_t *fi_addr, uint64_t flags,
			void *context)
{
	return weftAVInsertRange(av, node, nodes, service, services, fi_addr, flags, VERDICTS);
}

static int insert_service(struct fid_av *av, const char *node, const char *service, fi_addr_t *fi_addr, uint64_t flags, void *context)
{
	return insert_range(av, node, 1, service, 1, fi_addr, flags, context);
}

static struct fi_ops_av av_ops = {
	offsetof(struct fi_ops_av, av_set) + sizeof(void *),
	.insert = insert,
	.insertsvc = insert_service,
	.insertsym = insert_range,
	.remove = weftAVRemove,
	.lookup = weftAVLookup,
	.straddr = weftAVText,
	.av_set = UNSUPPORTED,
};

static ssize_t read_event(struct fid_eq *eq, uint32_t *event, void *buf, size_t len, uint64_t flags)
{
	return weftEQRead(eq, event, buf, len, 0, flags);
}

static struct fi_ops_eq eq_ops = {
	sizeof eq_ops, .read = read_event, .readerr = weftEQReadError, .write = weftEQWrite, .sread = weftEQRead, .strerror = weftEQText,
};

static ssize_t read_from(struct fid_cq *cq, void *buf, size_t count, fi_addr_t *from)
{
	return weftCQRead(cq, buf, count, from, 0);
}

static ssize_t read_completions(struct fid_cq *cq, void *buf, size_t count)
{
	return weftCQRead(cq, buf, count, NULL, 0);
}

// A condition is only a hint.
static ssize_t await_from(struct fid_cq *cq, void *buf, size_t count, fi_addr_t *from, const void *condition, int timeout)
{
	return weftCQRead(cq, buf, count, from, timeout);
}

static ssize_t await_completions(struct fid_cq *cq, void *buf, size_t count, const void *condition, int timeout)
{
	return weftCQRead(cq, buf, count, NULL, timeout);
}

static struct fi_ops_cq cq_ops = {
	sizeof cq_ops,		    .read = read_completions, .readfrom = read_from,  .readerr = weftCQReadError,
	.sread = await_completions, .sreadfrom = await_from,  .signal = weftCQSignal, .strerror = weftCQText,
};

#define COUNTER_CALL(name, errors, add)                              \
	static int name(struct fid_cntr *cntr, uint64_t value)       \
	{                                                            \
		return weftCounterChange(cntr, value, errors, add); \
	}
COUNTER_CALL(add_count, false, true)
COUNTER_CALL(set_count, false, false)
COUNTER_CALL(add_errors, true, true)
COUNTER_CALL(set_errors, true, false)

static struct fi_ops_cntr counter_ops = {
	sizeof counter_ops, .read = weftCounterRead, .readerr = weftCounterErrors, .add = add_count,
	.set = set_count,   .wait = weftCounterWait, .adderr = add_errors,	   .seterr = set_errors,
};

static ssize_t cancel(struct fid *ep, void *context)
{
	return weftCancel(ep, (uintptr_t)context);
}

static struct fi_ops_ep ep_ops = {
	offsetof(struct fi_ops_ep, tx_size_left) + sizeof(void *),
	.cancel = cancel,
	.getopt = weftGetOption,
	.setopt = weftSetOption,
	.tx_ctx = UNSUPPORTED,
	.rx_ctx = UNSUPPORTED,
	.rx_size_left = UNSUPPORTED,
	.tx_size_left = UNSUPPORTED,
};

static struct fi_ops_cm cm_ops = {
	sizeof cm_ops,	      .setname = weftSetName, .getname = weftGetName, .getpeer = weftGetPeer,	.connect = weftConnect,
	.listen = weftListen, .accept = weftAccept,   .reject = weftReject,   .shutdown = weftShutdown, .join = UNSUPPORTED,
};

// A table is its size, and then functions.
struct table {
	size_t size;
	void *slots[16];
};

static struct table collective_ops = {sizeof collective_ops, {[0 ... 15] = UNSUPPORTED}};

struct weft_object *weft_new_object(size_t fclass, uintptr_t owner)
{
	struct weft_object *o = calloc(1, sizeof *o);
	if (!o)
		return NULL;
	o->fid = (struct fid){fclass, NULL, &weft_object_ops};
	o->owner = (void *)owner;
	switch (fclass) {
	case FI_CLASS_FABRIC:
		o->fabric.ops = &fabric_ops;
		break;
	case FI_CLASS_DOMAIN:
		o->domain = (struct fid_domain){o->fid, &domain_ops, &mr_ops};
		break;
	case FI_CLASS_AV:
		o->av.ops = &av_ops;
		break;
	case FI_CLASS_EQ:
		o->eq.ops = &eq_ops;
		break;
	case FI_CLASS_CQ:
		o->cq.ops = &cq_ops;
		break;
	case FI_CLASS_CNTR:
		o->cntr.ops = &counter_ops;
		break;
	case FI_CLASS_EP:
		o->ep = (struct fid_ep){o->fid, &ep_ops, &cm_ops, &weft_msg_ops, &weft_rma_ops, &weft_tagged_ops, &weft_atomic_ops, (void *)&collective_ops};
		break;
	case FI_CLASS_PEP:
		o->pep = (struct fid_pep){o->fid, &ep_ops, &cm_ops};
		break;
	case FI_CLASS_STX_CTX:
		o->stx.ops = &ep_ops;
		break;
	}
	return o;
}

// weft_disable_tables is for a forked child, which has none of Go's threads. Calls pay nothing for it.
void weft_disable_tables(void)
{
	void *all[] = {&weft_object_ops,  &fabric_ops, &domain_ops, &mr_ops,	      &av_ops,		&eq_ops,       &cq_ops,
		       &counter_ops, &ep_ops,	  &cm_ops,     &weft_msg_ops, &weft_tagged_ops, &weft_rma_ops, &weft_atomic_ops};
	void *refusal = (void *)forked;
	for (size_t i = 0; i < sizeof all / sizeof *all; i++)
		for (size_t at = sizeof(size_t); at < *(size_t *)all[i]; at += sizeof refusal)
			memcpy((char *)all[i] + at, &refusal, sizeof refusal);
	weft_object_ops.tostr = NULL;
	av_ops.straddr = (void *)forked_text;
	eq_ops.strerror = (void *)forked_text;
	cq_ops.strerror = (void *)forked_text;
}
