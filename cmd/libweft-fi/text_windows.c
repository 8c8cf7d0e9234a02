//go:build libfabric

// fi_strerror and fi_tostr, for libfabric.dll.
#include "provider.h"

#include <stdarg.h>
#include <stdio.h>

#define EXPORT __declspec(dllexport)

struct name {
	uint64_t value;
	const char *text;
};

static const struct name errors[] = {
	{0, "Success"},
	{FI_EAGAIN, "Nothing is ready, or a queue is full: try again"},
	{FI_EACCES, "Access refused"},
	{FI_ENOMSG, "No message is waiting that fits"},
	{FI_ENODATA, "Nothing fits the request; FI_LOG_LEVEL=warn says why"},
	{FI_EMSGSIZE, "The message is too long for this call"},
	{FI_ENOPROTOOPT, "There is no such option"},
	{FI_EOPNOTSUPP, "The operation is not supported"},
	{FI_EADDRINUSE, "The address is in use"},
	{FI_EADDRNOTAVAIL, "The address is not available"},
	{FI_ENETUNREACH, "The network cannot be reached"},
	{FI_EHOSTUNREACH, "The host cannot be reached"},
	{FI_ECONNABORTED, "The connection was ended because of a protocol error"},
	{FI_ECONNRESET, "The peer is lost"},
	{FI_ENOTCONN, "The endpoint is not connected"},
	{FI_ETIMEDOUT, "The time ran out"},
	{FI_ECONNREFUSED, "The connection was refused"},
	{FI_ECANCELED, "The operation was cancelled"},
	{FI_ETOOSMALL, "The buffer is too small"},
	{FI_EOPBADSTATE, "The object's state does not allow this"},
	{FI_EAVAIL, "An error is waiting: read it with fi_cq_readerr or fi_eq_readerr"},
	{FI_EBADFLAGS, "The flags are not supported"},
	{FI_ENOEQ, "No event queue is bound"},
	{FI_ENOCQ, "No completion queue is bound"},
	{FI_ENOAV, "No address vector is bound"},
	{FI_ETRUNC, "The message was truncated"},
	{FI_ENOKEY, "The key is not available"},
};

EXPORT const char *fi_strerror(int number)
{
	uint64_t n = (uint64_t)llabs(number);
	for (size_t i = 0; i < ARRAYSIZE(errors); i++)
		if (errors[i].value == n)
			return errors[i].text;
	return n < FI_ERRNO_OFFSET ? strerror((int)n) : "An error that fi_cq_strerror or fi_eq_strerror may explain";
}

#define N(name) {name, #name}
#define NAMES(list, ...) static const struct name list[] = {__VA_ARGS__, {0, NULL}}
#define OPERATIONS N(FI_MSG), N(FI_RMA), N(FI_TAGGED), N(FI_ATOMIC), N(FI_READ), N(FI_WRITE), N(FI_RECV), N(FI_SEND), N(FI_REMOTE_READ), N(FI_REMOTE_WRITE), \
		   N(FI_MULTI_RECV), N(FI_REMOTE_CQ_DATA)
NAMES(caps, OPERATIONS, N(FI_MULTICAST), N(FI_COLLECTIVE), N(FI_TRIGGER), N(FI_FENCE), N(FI_HMEM), N(FI_RMA_PMEM), N(FI_SOURCE_ERR), N(FI_LOCAL_COMM),
      N(FI_REMOTE_COMM), N(FI_SHARED_AV), N(FI_RMA_EVENT), N(FI_SOURCE), N(FI_NAMED_RX_CTX), N(FI_DIRECTED_RECV));
NAMES(flags, OPERATIONS, N(FI_MORE), N(FI_PEEK), N(FI_TRIGGER), N(FI_FENCE), N(FI_COMPLETION), N(FI_INJECT), N(FI_INJECT_COMPLETE), N(FI_TRANSMIT_COMPLETE),
      N(FI_DELIVERY_COMPLETE), N(FI_COMMIT_COMPLETE), N(FI_MATCH_COMPLETE), N(FI_CLAIM), N(FI_DISCARD));
NAMES(modes, N(FI_CONTEXT), N(FI_CONTEXT2), N(FI_MSG_PREFIX), N(FI_ASYNC_IOV), N(FI_RX_CQ_DATA));
NAMES(orders, N(FI_ORDER_RAR), N(FI_ORDER_RAW), N(FI_ORDER_RAS), N(FI_ORDER_WAR), N(FI_ORDER_WAW), N(FI_ORDER_WAS), N(FI_ORDER_SAR), N(FI_ORDER_SAW),
      N(FI_ORDER_SAS), N(FI_ORDER_RMA_RAR), N(FI_ORDER_RMA_RAW), N(FI_ORDER_RMA_WAR), N(FI_ORDER_RMA_WAW), N(FI_ORDER_ATOMIC_RAR), N(FI_ORDER_ATOMIC_RAW),
      N(FI_ORDER_ATOMIC_WAR), N(FI_ORDER_ATOMIC_WAW));
NAMES(mr_modes, {WEFT_MR_BASIC, "FI_MR_BASIC"}, {WEFT_MR_SCALABLE, "FI_MR_SCALABLE"}, N(FI_MR_LOCAL), N(FI_MR_RAW), N(FI_MR_VIRT_ADDR), N(FI_MR_ALLOCATED),
      N(FI_MR_PROV_KEY), N(FI_MR_RMA_EVENT), N(FI_MR_ENDPOINT));
NAMES(types, N(FI_EP_UNSPEC), N(FI_EP_MSG), N(FI_EP_DGRAM), N(FI_EP_RDM));
NAMES(formats, N(FI_FORMAT_UNSPEC), N(FI_SOCKADDR), N(FI_SOCKADDR_IN), N(FI_SOCKADDR_IN6), N(FI_SOCKADDR_IB), N(FI_ADDR_STR));
NAMES(threadings, N(FI_THREAD_UNSPEC), N(FI_THREAD_SAFE), N(FI_THREAD_DOMAIN), N(FI_THREAD_COMPLETION));
NAMES(progresses, N(FI_PROGRESS_UNSPEC), N(FI_PROGRESS_AUTO), N(FI_PROGRESS_MANUAL));
NAMES(protocols, N(FI_PROTO_UNSPEC));
NAMES(av_types, N(FI_AV_UNSPEC), N(FI_AV_MAP), N(FI_AV_TABLE));
NAMES(events, N(FI_NOTIFY), N(FI_CONNREQ), N(FI_CONNECTED), N(FI_SHUTDOWN));
NAMES(cq_formats, N(FI_CQ_FORMAT_UNSPEC), N(FI_CQ_FORMAT_CONTEXT), N(FI_CQ_FORMAT_MSG), N(FI_CQ_FORMAT_DATA), N(FI_CQ_FORMAT_TAGGED));
NAMES(datatypes, N(FI_INT8), N(FI_UINT8), N(FI_INT16), N(FI_UINT16), N(FI_INT32), N(FI_UINT32), N(FI_INT64), N(FI_UINT64), N(FI_FLOAT), N(FI_DOUBLE),
      N(FI_FLOAT_COMPLEX), N(FI_DOUBLE_COMPLEX), N(FI_LONG_DOUBLE), N(FI_LONG_DOUBLE_COMPLEX));
NAMES(operations, N(FI_MIN), N(FI_MAX), N(FI_SUM), N(FI_PROD), N(FI_LOR), N(FI_LAND), N(FI_BOR), N(FI_BAND), N(FI_LXOR), N(FI_BXOR), N(FI_ATOMIC_READ),
      N(FI_ATOMIC_WRITE), N(FI_CSWAP), N(FI_CSWAP_NE), N(FI_CSWAP_LE), N(FI_CSWAP_LT), N(FI_CSWAP_GE), N(FI_CSWAP_GT), N(FI_MSWAP));

struct text {
	char *start;
	size_t size;
};

static void add(struct text t, const char *format, ...)
{
	size_t n = strlen(t.start);
	va_list args;
	va_start(args, format);
	vsnprintf(t.start + n, t.size - n, format, args);
	va_end(args);
}

static void add_choice(struct text t, const char *label, const struct name *names, uint64_t value)
{
	while (names->text && names->value != value)
		names++;
	if (names->text)
		add(t, "%s%s", label, names->text);
	else
		add(t, "%s%llu", label, value);
}

static void add_bits(struct text t, const char *label, const struct name *names, uint64_t value)
{
	const char *comma = "";
	for (add(t, "%s", label); names->text; names++)
		if (value & names->value) {
			add(t, "%s%s", comma, names->text);
			value &= ~names->value;
			comma = ", ";
		}
	if (value)
		add(t, "%s%#llx", comma, value);
}

#define LABEL(field) "\n    " #field ": "
#define BITS(a, field, names) add_bits(t, LABEL(field), names, (uint64_t)(a)->field)
#define CHOICE(a, field, names) add_choice(t, LABEL(field), names, (a)->field)
#define NUMBER(a, field) add(t, LABEL(field) "%llu", (uint64_t)(a)->field)
#define WORD(a, field) add(t, LABEL(field) "%s", (a)->field ? (a)->field : "")

static void add_attr(struct text t, const void *data, enum fi_type type)
{
	const struct fi_info *info = data;
	const struct fi_tx_attr *tx = data;
	const struct fi_rx_attr *rx = data;
	const struct fi_ep_attr *ep = data;
	const struct fi_domain_attr *domain = data;
	const struct fi_fabric_attr *fabric = data;
	switch (data ? type : FI_TYPE_FID) {
	case FI_TYPE_INFO:
		add(t, "fi_info:"), BITS(info, caps, caps), BITS(info, mode, modes), CHOICE(info, addr_format, formats), add(t, "\n");
		add_attr(t, info->tx_attr, FI_TYPE_TX_ATTR);
		add_attr(t, info->rx_attr, FI_TYPE_RX_ATTR);
		add_attr(t, info->ep_attr, FI_TYPE_EP_ATTR);
		add_attr(t, info->domain_attr, FI_TYPE_DOMAIN_ATTR);
		add_attr(t, info->fabric_attr, FI_TYPE_FABRIC_ATTR);
		return;
	case FI_TYPE_TX_ATTR:
		add(t, "fi_tx_attr:"), BITS(tx, caps, caps), BITS(tx, op_flags, flags), BITS(tx, msg_order, orders);
		NUMBER(tx, inject_size), NUMBER(tx, size), NUMBER(tx, iov_limit), NUMBER(tx, rma_iov_limit);
		break;
	case FI_TYPE_RX_ATTR:
		add(t, "fi_rx_attr:"), BITS(rx, caps, caps), BITS(rx, op_flags, flags), BITS(rx, msg_order, orders), NUMBER(rx, size), NUMBER(rx, iov_limit);
		break;
	case FI_TYPE_EP_ATTR:
		add(t, "fi_ep_attr:"), CHOICE(ep, type, types), NUMBER(ep, max_msg_size), add(t, LABEL(mem_tag_format) "%#llx", ep->mem_tag_format);
		break;
	case FI_TYPE_DOMAIN_ATTR:
		add(t, "fi_domain_attr:"), WORD(domain, name), CHOICE(domain, threading, threadings), CHOICE(domain, data_progress, progresses);
		CHOICE(domain, av_type, av_types), BITS(domain, mr_mode, mr_modes), NUMBER(domain, mr_key_size), NUMBER(domain, cq_data_size);
		break;
	case FI_TYPE_FABRIC_ATTR:
		add(t, "fi_fabric_attr:"), WORD(fabric, name), WORD(fabric, prov_name);
		add(t, LABEL(api_version) "%u.%u", FI_MAJOR(fabric->api_version), FI_MINOR(fabric->api_version));
		break;
	default:
		return;
	}
	add(t, "\n");
}

EXPORT char *fi_tostr_r(char *buf, size_t size, const void *data, enum fi_type type)
{
	static const struct name *const words[] = {[FI_TYPE_CAPS] = caps, [FI_TYPE_OP_FLAGS] = flags, [FI_TYPE_MSG_ORDER] = orders,
						   [FI_TYPE_MODE] = modes, [FI_TYPE_CQ_EVENT_FLAGS] = flags};
	static const struct name *const choices[] = {
		[FI_TYPE_EP_TYPE] = types,     [FI_TYPE_ADDR_FORMAT] = formats,	  [FI_TYPE_THREADING] = threadings, [FI_TYPE_PROGRESS] = progresses,
		[FI_TYPE_PROTOCOL] = protocols, [FI_TYPE_AV_TYPE] = av_types,	  [FI_TYPE_EQ_EVENT] = events,	    [FI_TYPE_ATOMIC_TYPE] = datatypes,
		[FI_TYPE_ATOMIC_OP] = operations, [FI_TYPE_CQ_FORMAT] = cq_formats,
	};
	struct text t = {buf, size};
	if (!buf || !size || (!data && type != FI_TYPE_VERSION))
		return NULL;
	*buf = 0;
	if (type == FI_TYPE_VERSION)
		add(t, "%u.%u.0", FI_MAJOR(WEFT_API), FI_MINOR(WEFT_API));
	else if (type == FI_TYPE_MR_MODE)
		add_bits(t, "", mr_modes, *(const uint32_t *)data);
	else if (type < ARRAYSIZE(words) && words[type])
		add_bits(t, "", words[type], *(const uint64_t *)data);
	else if (type < ARRAYSIZE(choices) && choices[type])
		add_choice(t, "", choices[type], *(const uint32_t *)data);
	else
		add_attr(t, data, type);
	return buf;
}

EXPORT char *fi_tostr(const void *data, enum fi_type type)
{
	static char text[8 << 10];
	return fi_tostr_r(text, sizeof text, data, type);
}
