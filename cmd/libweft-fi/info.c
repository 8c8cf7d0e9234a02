//go:build libfabric

// fi_getinfo. It is in C so that a program which ends up with another provider never starts Go.
#include <stdarg.h>
#include <stdio.h>

#include "provider.h"

#define KINDS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)
#define MESSAGE_WAYS (FI_SEND | FI_RECV)
#define ACCESS_WAYS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define REACH (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define TX_CAPS (KINDS | FI_SEND | FI_READ | FI_WRITE)
#define RX_CAPS (KINDS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_MULTI_RECV | FI_DIRECTED_RECV | FI_SOURCE | FI_RMA_EVENT)
#define CAPS (TX_CAPS | RX_CAPS | REACH | FI_REMOTE_CQ_DATA)
#define TX_FLAGS (FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_MORE)
#define RX_FLAGS (FI_COMPLETION | FI_MULTI_RECV | FI_MORE)
#define ORDERS                                                                                                                                \
	(FI_ORDER_SAS | FI_ORDER_SAW | FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | \
	 FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)

// libfabric sets this flag when it looks for something to put rxm on.
#define CORE_ONLY (1ULL << 59)

enum { usual_size = 4096, many = 1 << 20 };

// query is a call, in which every part of the hints is there.
struct query {
	uint32_t version;
	uint64_t flags;
	bool hinted;
	enum fi_log_level level;
	struct fi_info hints;
	struct fi_tx_attr tx;
	struct fi_rx_attr rx;
	struct fi_ep_attr ep;
	struct fi_domain_attr domain;
	struct fi_fabric_attr fabric;
	int family;
	union weft_address source, destination; // with no family if there is none
};

static FI_FORMAT_PRINTF(2, 3) bool unmet(const struct query *q, const char *format, ...)
{
	char text[1024] = "fi_getinfo: ";
	va_list args;
	va_start(args, format);
	vsnprintf(text + strlen(text), sizeof text - strlen(text), format, args);
	va_end(args);
	weft_log(q->level, text);
	return false;
}

static bool among(const struct query *q, const char *hint, uint64_t asked, uint64_t offered, enum fi_type type)
{
	char names[512];
	uint64_t extra = asked & ~offered;
	return !extra || unmet(q, "the hint %s has %s (%#llx), which weft does not offer", hint, fi_tostr_r(names, sizeof names, &extra, type),
			       (unsigned long long)extra);
}

static bool within(const struct query *q, const char *hint, size_t asked, size_t limit)
{
	return asked <= limit || unmet(q, "the hint %s is %llu, and weft offers at most %llu", hint, (unsigned long long)asked, (unsigned long long)limit);
}

static bool check_endpoint(const struct query *q)
{
	const uint64_t orders = ORDERS | WEFT_AFTER_READS | WEFT_AFTER_SENDS;
	char name[64];
	if (q->ep.type != FI_EP_UNSPEC && q->ep.type != FI_EP_MSG && q->ep.type != FI_EP_RDM)
		return unmet(q, "the hint ep_attr->type is %s, and weft has FI_EP_RDM and FI_EP_MSG", fi_tostr_r(name, sizeof name, &q->ep.type, FI_TYPE_EP_TYPE));
	if (q->ep.protocol != FI_PROTO_UNSPEC && !weft_renamed())
		return unmet(q, "the hint ep_attr->protocol is %u, and weft speaks its own: leave it FI_PROTO_UNSPEC", q->ep.protocol);
	if (q->ep.rx_ctx_cnt == FI_SHARED_CONTEXT)
		return unmet(q, "the hint ep_attr->rx_ctx_cnt is FI_SHARED_CONTEXT, and weft has no shared receive contexts");
	if (q->ep.auth_key_size || q->domain.auth_key_size)
		return unmet(q, "the hint auth_key_size is not 0, and weft has no such keys: use FI_WEFT_SECRET");
	return among(q, "caps", q->hints.caps, CAPS, FI_TYPE_CAPS) && among(q, "tx_attr->caps", q->tx.caps, CAPS, FI_TYPE_CAPS) &&
	       among(q, "rx_attr->caps", q->rx.caps, CAPS, FI_TYPE_CAPS) && among(q, "tx_attr->op_flags", q->tx.op_flags, TX_FLAGS, FI_TYPE_OP_FLAGS) &&
	       among(q, "rx_attr->op_flags", q->rx.op_flags, RX_FLAGS, FI_TYPE_OP_FLAGS) &&
	       among(q, "tx_attr->msg_order", q->tx.msg_order, orders, FI_TYPE_MSG_ORDER) &&
	       among(q, "rx_attr->msg_order", q->rx.msg_order, orders, FI_TYPE_MSG_ORDER) &&
	       among(q, "tx_attr->comp_order", q->tx.comp_order, 0, FI_TYPE_MSG_ORDER) &&
	       among(q, "rx_attr->comp_order", q->rx.comp_order, 0, FI_TYPE_MSG_ORDER) &&
	       within(q, "tx_attr->inject_size", q->tx.inject_size, WEFT_INJECT_SIZE) && within(q, "tx_attr->size", q->tx.size, WEFT_TX_SIZE) &&
	       within(q, "rx_attr->size", q->rx.size, WEFT_RX_SIZE) && within(q, "tx_attr->iov_limit", q->tx.iov_limit, WEFT_IOV_LIMIT) &&
	       within(q, "tx_attr->rma_iov_limit", q->tx.rma_iov_limit, WEFT_IOV_LIMIT) && within(q, "rx_attr->iov_limit", q->rx.iov_limit, WEFT_IOV_LIMIT) &&
	       within(q, "ep_attr->rx_ctx_cnt", q->ep.rx_ctx_cnt, 1) &&
	       (q->ep.tx_ctx_cnt == FI_SHARED_CONTEXT || within(q, "ep_attr->tx_ctx_cnt", q->ep.tx_ctx_cnt, 1));
}

// mr_mode_for takes keys of weft's own, which cannot be guessed, whenever the program allows them.
static int mr_mode_for(const struct query *q)
{
	int asked = q->domain.mr_mode;
	if (asked & WEFT_MR_SCALABLE)
		return WEFT_MR_SCALABLE;
	if ((asked & WEFT_MR_BASIC) || q->version < FI_VERSION(1, 5))
		return WEFT_MR_BASIC;
	return q->hinted ? asked & (FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED) : FI_MR_PROV_KEY;
}

static bool check_domain(const struct query *q)
{
	const struct fi_domain_attr *d = &q->domain;
	const struct weft_object *open = (const void *)d->domain;
	if (q->fabric.name && strcmp(q->fabric.name, "weft") != 0 && !weft_renamed())
		return unmet(q, "the hint fabric_attr->name is \"%s\", and weft's is \"weft\"", q->fabric.name);
	if ((d->mr_mode & WEFT_MR_BASIC) && (d->mr_mode & WEFT_MR_SCALABLE))
		return unmet(q, "the hint domain_attr->mr_mode has both FI_MR_BASIC and FI_MR_SCALABLE");
	if ((open && open->fid.ops != &weft_object_ops) || (q->fabric.fabric && q->fabric.fabric->fid.ops != &weft_object_ops))
		return unmet(q, "the hint domain_attr->domain or fabric_attr->fabric is another provider's");
	if (open && open->mr_settled && (open->mr_mode & ~mr_mode_for(q) & ~FI_MR_ALLOCATED))
		return unmet(q, "the hint domain_attr->mr_mode lacks a bit that the domain in the hint domain_attr->domain was opened with");
	return among(q, "domain_attr->caps", d->caps, REACH, FI_TYPE_CAPS) && within(q, "domain_attr->cq_data_size", d->cq_data_size, 8) &&
	       within(q, "domain_attr->mr_iov_limit", d->mr_iov_limit, 1) && within(q, "domain_attr->max_ep_tx_ctx", d->max_ep_tx_ctx, 1) &&
	       within(q, "domain_attr->max_ep_rx_ctx", d->max_ep_rx_ctx, 1) && within(q, "domain_attr->max_ep_srx_ctx", d->max_ep_srx_ctx, 0) &&
	       within(q, "domain_attr->threading", d->threading, FI_THREAD_ENDPOINT) && within(q, "domain_attr->av_type", d->av_type, FI_AV_TABLE);
}

static bool take_address(struct query *q, const char *hint, union weft_address *a, const void *given, size_t n)
{
	if (!given || a->any.sa_family)
		return true;
	if (!weft_address_read(a, given, n) || (q->family && q->family != a->any.sa_family))
		return unmet(q, "the hint %s is no IPv4 or IPv6 address, or not of the same family as the others", hint);
	q->family = a->any.sa_family;
	return true;
}

static bool find_addresses(struct query *q, const char *node, const char *service)
{
	bool source = q->flags & FI_SOURCE;
	uint32_t format = q->hints.addr_format;
	char name[64];
	if (format > FI_SOCKADDR_IN6 && format != WEFT_SOCKADDR_IP)
		return unmet(q, "the hint addr_format is %s, and weft has FI_SOCKADDR_IN and FI_SOCKADDR_IN6", fi_tostr_r(name, sizeof name, &format, FI_TYPE_ADDR_FORMAT));
	q->family = format == FI_SOCKADDR_IN ? AF_INET : format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_UNSPEC;
	if (!(source && (node || service)) && !take_address(q, "src_addr", &q->source, q->hints.src_addr, q->hints.src_addrlen))
		return false;
	if (node || service) {
		union weft_address *a = source ? &q->source : &q->destination;
		int err = weft_resolve(node, service, q->family, source, q->flags & FI_NUMERICHOST, a);
		if (err)
			return unmet(q, "the node \"%s\" and service \"%s\" give no address: %s", node ? node : "", service ? service : "", gai_strerror(err));
		q->family = a->any.sa_family;
	}
	return take_address(q, "dest_addr", &q->destination, q->hints.dest_addr, q->hints.dest_addrlen);
}

static uint64_t caps_for(uint64_t asked, enum fi_ep_type type)
{
	uint64_t caps = asked;
	if (!(asked & KINDS))
		caps |= KINDS | FI_RMA_EVENT | FI_SOURCE | (type == FI_EP_RDM ? FI_DIRECTED_RECV : 0);
	if ((caps & (FI_MSG | FI_TAGGED)) && !(caps & MESSAGE_WAYS))
		caps |= MESSAGE_WAYS;
	if ((caps & (FI_RMA | FI_ATOMIC)) && !(caps & ACCESS_WAYS))
		caps |= ACCESS_WAYS;
	if ((caps & FI_MSG) && (caps & FI_RECV))
		caps |= FI_MULTI_RECV;
	if (!(caps & (FI_REMOTE_READ | FI_REMOTE_WRITE)))
		caps &= ~FI_RMA_EVENT | asked;
	return caps | REACH;
}

#define OR(asked, usual) ((asked) ? (asked) : (usual))
#define AT_LEAST(asked, usual) ((asked) > (usual) ? (asked) : (size_t)(usual))

static struct fi_info *describe(const struct query *q, enum fi_ep_type type, char *name, union weft_address source)
{
	uint64_t caps = caps_for(q->hints.caps, type), order = ORDERS | q->tx.msg_order | q->rx.msg_order;
	union weft_address destination = q->destination;
	const struct weft_object *open = (const void *)q->domain.domain;
	struct fi_tx_attr tx = {
		.caps = caps & TX_CAPS,
		.op_flags = q->tx.op_flags,
		.msg_order = order,
		.inject_size = WEFT_INJECT_SIZE,
		.size = OR(q->tx.size, usual_size),
		.iov_limit = WEFT_IOV_LIMIT,
		.rma_iov_limit = WEFT_IOV_LIMIT,
	};
	struct fi_rx_attr rx = {
		.caps = caps & RX_CAPS,
		.op_flags = q->rx.op_flags,
		.msg_order = order,
		.size = OR(q->rx.size, usual_size),
		.iov_limit = WEFT_IOV_LIMIT,
	};
	struct fi_ep_attr ep = {
		.type = type,
		.protocol = q->ep.protocol,
		.protocol_version = AT_LEAST(q->ep.protocol_version, 1),
		.max_msg_size = SIZE_MAX,
		.max_order_raw_size = SIZE_MAX,
		.max_order_war_size = SIZE_MAX,
		.max_order_waw_size = SIZE_MAX,
		.mem_tag_format = OR(q->ep.mem_tag_format, 0x5555555555555555), // 63 bits, since all ones stands for no tag
		.tx_ctx_cnt = OR(q->ep.tx_ctx_cnt, 1),
		.rx_ctx_cnt = 1,
	};
	struct fi_domain_attr domain = {
		.domain = q->domain.domain,
		.name = name,
		.threading = OR(q->domain.threading, FI_THREAD_SAFE),
		.control_progress = OR(q->domain.control_progress, FI_PROGRESS_AUTO),
		.data_progress = OR(q->domain.data_progress, FI_PROGRESS_AUTO),
		.resource_mgmt = OR(q->domain.resource_mgmt, FI_RM_ENABLED),
		.av_type = q->domain.av_type,
		.mr_mode = open && open->mr_settled ? open->mr_mode : mr_mode_for(q),
		.mr_key_size = 8,
		.cq_data_size = 8,
		.cq_cnt = AT_LEAST(q->domain.cq_cnt, many),
		.ep_cnt = AT_LEAST(q->domain.ep_cnt, many),
		.tx_ctx_cnt = AT_LEAST(q->domain.tx_ctx_cnt, many),
		.rx_ctx_cnt = AT_LEAST(q->domain.rx_ctx_cnt, many),
		.max_ep_tx_ctx = 1,
		.max_ep_rx_ctx = 1,
		.max_ep_stx_ctx = AT_LEAST(q->domain.max_ep_stx_ctx, many),
		.cntr_cnt = AT_LEAST(q->domain.cntr_cnt, many),
		.mr_iov_limit = 1,
		.caps = REACH,
		.max_err_data = WEFT_ERR_DATA,
		.mr_cnt = AT_LEAST(q->domain.mr_cnt, many),
	};
	struct fi_fabric_attr fabric = {.fabric = q->fabric.fabric, .name = OR(q->fabric.name, "weft")};
	struct fi_info info = {
		.caps = caps,
		.addr_format = source.any.sa_family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6,
		.src_addrlen = weft_address_size(&source),
		.src_addr = &source,
		.dest_addrlen = weft_address_size(&destination),
		.dest_addr = destination.any.sa_family ? &destination : NULL,
		.handle = q->hints.handle,
		.tx_attr = &tx,
		.rx_attr = &rx,
		.ep_attr = &ep,
		.domain_attr = &domain,
		.fabric_attr = &fabric,
	};
	return weft_copy_info(&info, q->version);
}

// serves reports whether an interface will do, and gives the source address on it.
static bool serves(const struct query *q, const struct weft_interface *i, const char *name, union weft_address *source)
{
	const union weft_address *asked = &q->source;
	if ((q->family && q->family != i->address.any.sa_family) || (name && strcmp(name, i->name) != 0))
		return false;
	*source = i->address;
	source->v4.sin_port = asked->v4.sin_port;
	if (!asked->any.sa_family || (weft_address_is_any(asked) && (name || !asked->v4.sin_port)))
		return true;
	*source = *asked; // with a port and no host, it listens on every interface
	return weft_address_is_any(asked) || weft_address_same_host(asked, &i->address) ||
	       (weft_address_is_loopback(asked) && weft_address_is_loopback(&i->address));
}

static int list(struct query *q, struct fi_info **first)
{
	static const enum fi_ep_type types[] = {FI_EP_RDM, FI_EP_MSG};
	struct weft_interface all[WEFT_MAX_INTERFACES];
	int n = weft_interfaces(all);
	const char *name = weft_renamed() ? NULL : q->domain.name; // another provider's domains have other names
	for (int i = 0; i < n && q->domain.name; i++)
		if (strcmp(q->domain.name, all[i].name) == 0)
			name = q->domain.name;
	if (q->destination.any.sa_family && !q->source.any.sa_family && !name && !weft_route(&q->destination, &q->source)) {
		unmet(q, "this machine has no route to the node, or to the hint dest_addr");
		return -FI_ENODATA;
	}
	struct fi_info **next = first;
	*first = NULL;
	for (int t = 0; t < 2; t++)
		for (int i = 0; i < n && (!q->ep.type || q->ep.type == types[t]); i++) {
			union weft_address source;
			if (!serves(q, &all[i], name, &source))
				continue;
			if (!(*next = describe(q, types[t], OR(q->domain.name, all[i].name), source))) {
				fi_freeinfo(*first);
				return -FI_ENOMEM;
			}
			next = &(*next)->next;
		}
	if (!*first && name)
		unmet(q, "the hint domain_attr->name is \"%s\", and no interface of that name has a fitting address", name);
	else if (!*first)
		unmet(q, "no interface that is up has the source address (the node, or the hint src_addr), or one of the hint addr_format");
	return *first ? 0 : -FI_ENODATA;
}

int weft_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags, const struct fi_info *hints, struct fi_info **info)
{
	struct query q = {.version = version, .flags = flags, .hinted = hints && hints->domain_attr, .level = FI_LOG_WARN};
	if ((flags & CORE_ONLY) && !weft_renamed())
		return -FI_ENODATA;
	if (flags & CORE_ONLY)
		q.level = FI_LOG_INFO;
	if (hints) {
		q.hints = *hints;
		q.tx = hints->tx_attr ? *hints->tx_attr : q.tx;
		q.rx = hints->rx_attr ? *hints->rx_attr : q.rx;
		q.ep = hints->ep_attr ? *hints->ep_attr : q.ep;
		q.fabric = hints->fabric_attr ? *hints->fabric_attr : q.fabric;
		if (hints->domain_attr)
			memcpy(&q.domain, hints->domain_attr, offsetof(struct fi_domain_attr, tclass));
	}
	if (!check_endpoint(&q) || !check_domain(&q) || !find_addresses(&q, node, service))
		return -FI_ENODATA;
	return list(&q, info);
}
