// What the C programs share: an endpoint with all that it needs, and checks that end the program.
#pragma once
#ifdef _WIN32
#include <winsock2.h>
#include <ws2tcpip.h>
#define poll WSAPoll
#else
#include <arpa/inet.h>
#include <poll.h>
#include <unistd.h>
#endif
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), exit(1)))
#define GIVES(call, want)                                                                                                         \
	do {                                                                                                                      \
		long long got_ = (long long)(call), want_ = (long long)(want);                                                    \
		if (got_ != want_)                                                                                                \
			fprintf(stderr, "%s:%d: %s gave %lld, want %lld\n", __FILE__, __LINE__, #call, got_, want_), exit(1); \
	} while (0)
#define OK(call) GIVES(call, 0)
#define CONTEXT(n) ((void *)(uintptr_t)(n))

enum { patience = 60000, image_size = 3000000 };

struct node {
	// These may be set before open_node.
	enum fi_ep_type type;
	enum fi_cq_format format;
	uint64_t bind_flags, order;
	bool own_keys, counts;

	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_eq *eq;
	struct fid_cq *tx, *rx;
	struct fid_cntr *local, *written, *read;
	struct fid_pep *pep;
	struct fid_ep *ep;
	fi_addr_t peer;
};

static inline struct fi_info *hints_for(const struct node *n)
{
	struct fi_info *hints = fi_allocinfo();
	hints->fabric_attr->prov_name = strdup(getenv("FI_WEFT_NAME") ? getenv("FI_WEFT_NAME") : "weft");
	hints->ep_attr->type = n->type ? n->type : FI_EP_RDM;
	hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_RMA_EVENT | FI_MULTI_RECV | (n->type == FI_EP_MSG ? 0 : FI_DIRECTED_RECV | FI_SOURCE);
	hints->addr_format = FI_SOCKADDR_IN;
	hints->tx_attr->msg_order = n->order;
	hints->domain_attr->mr_mode = n->own_keys ? 0 : FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	return hints;
}

// open_domain opens all but the endpoint, on loopback unless the test has an adapter's address for it.
static inline void open_domain(struct node *n)
{
	struct fi_info *hints = hints_for(n);
	struct fi_cq_attr cq = {.format = n->format ? n->format : FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD};
	struct fi_cntr_attr counter = {.wait_obj = FI_WAIT_FD};
	OK(fi_getinfo(FI_VERSION(1, 17), getenv("WEFT_TEST_HOST") ? getenv("WEFT_TEST_HOST") : "127.0.0.1", NULL, FI_SOURCE, hints, &n->info));
	fi_freeinfo(hints);
	OK(fi_fabric(n->info->fabric_attr, &n->fabric, NULL));
	OK(fi_domain(n->fabric, n->info, &n->domain, CONTEXT(1)));
	OK(fi_eq_open(n->fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_FD}, &n->eq, NULL));
	OK(fi_av_open(n->domain, &(struct fi_av_attr){.type = FI_AV_MAP}, &n->av, NULL));
	OK(fi_cq_open(n->domain, &cq, &n->tx, NULL));
	OK(fi_cq_open(n->domain, &cq, &n->rx, NULL));
	OK(fi_cntr_open(n->domain, &counter, &n->local, NULL));
	OK(fi_cntr_open(n->domain, &counter, &n->written, NULL));
	OK(fi_cntr_open(n->domain, &counter, &n->read, NULL));
}

static inline void open_endpoint(struct node *n, struct fi_info *info)
{
	OK(fi_endpoint(n->domain, info, &n->ep, CONTEXT(2)));
	OK(fi_ep_bind(n->ep, n->type == FI_EP_MSG ? &n->eq->fid : &n->av->fid, 0));
	OK(fi_ep_bind(n->ep, &n->tx->fid, FI_TRANSMIT | n->bind_flags));
	OK(fi_ep_bind(n->ep, &n->rx->fid, FI_RECV | n->bind_flags));
	if (n->counts) {
		OK(fi_ep_bind(n->ep, &n->local->fid, FI_SEND | FI_RECV | FI_READ | FI_WRITE));
		OK(fi_ep_bind(n->ep, &n->written->fid, FI_REMOTE_WRITE));
		OK(fi_ep_bind(n->ep, &n->read->fid, FI_REMOTE_READ));
	}
	OK(fi_enable(n->ep));
}

static inline void open_node(struct node *n)
{
	open_domain(n);
	open_endpoint(n, n->info);
}

static inline void open_listener(struct node *n)
{
	open_domain(n);
	OK(fi_passive_ep(n->fabric, n->info, &n->pep, NULL));
	OK(fi_pep_bind(n->pep, &n->eq->fid, 0));
	OK(fi_listen(n->pep));
}

static inline void close_node(struct node *n)
{
	struct fid *all[] = {(void *)n->ep,	(void *)n->pep, &n->tx->fid, &n->rx->fid,     &n->local->fid, &n->written->fid,
			     &n->read->fid, &n->av->fid,    &n->eq->fid, &n->domain->fid, &n->fabric->fid};
	for (size_t i = 0; i < sizeof all / sizeof *all; i++)
		if (all[i])
			OK(fi_close(all[i]));
	fi_freeinfo(n->info);
}

static inline struct sockaddr_in name_of(const struct node *n)
{
	struct sockaddr_in a;
	OK(fi_getname(n->pep ? &n->pep->fid : &n->ep->fid, &a, &(size_t){sizeof a}));
	return a;
}

static inline fi_addr_t insert(struct node *n, struct sockaddr_in a)
{
	fi_addr_t name;
	GIVES(fi_av_insert(n->av, &a, 1, &name, 0, CONTEXT(3)), 1);
	return name;
}

// next_event returns the info of an event, and checks its kind and private data.
static inline struct fi_info *next_event(struct node *n, uint32_t want, const char *data)
{
	union {
		struct fi_eq_cm_entry entry;
		char room[256];
	} u;
	uint32_t kind;
	GIVES(fi_eq_sread(n->eq, &kind, &u, sizeof u, patience, 0), sizeof u.entry + strlen(data));
	GIVES(kind, want);
	CHECK(memcmp(u.entry.data, data, strlen(data)) == 0 && u.entry.fid == (want == FI_CONNREQ ? &n->pep->fid : &n->ep->fid));
	return u.entry.info;
}

static inline void accept_one(struct node *n)
{
	struct fi_info *info = next_event(n, FI_CONNREQ, "hello");
	open_endpoint(n, info);
	fi_freeinfo(info);
	OK(fi_accept(n->ep, "welcome", 7));
	next_event(n, FI_CONNECTED, "");
}

// next returns a completion that is no error.
static inline struct fi_cq_tagged_entry next(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry c = {0};
	struct fi_cq_err_entry e = {0};
	ssize_t n = fi_cq_sread(cq, &c, 1, NULL, patience);
	if (n == -FI_EAVAIL && fi_cq_readerr(cq, &e, 0) == 1)
		fprintf(stderr, "operation %p: error %d: %s\n", e.op_context, e.err, fi_cq_strerror(cq, e.prov_errno, e.err_data, NULL, 0));
	GIVES(n, 1);
	return c;
}

// next_error returns an error completion that has this code, and these words in its text.
static inline struct fi_cq_err_entry next_error(struct fid_cq *cq, int code, const char *words)
{
	struct fi_cq_tagged_entry c;
	struct fi_cq_err_entry e = {0};
	char text[1024];
	GIVES(fi_cq_sread(cq, &c, 1, NULL, patience), -FI_EAVAIL);
	GIVES(fi_cq_readerr(cq, &e, 0), 1);
	if (!strstr(fi_cq_strerror(cq, e.prov_errno, e.err_data, text, sizeof text), words) || e.err != code)
		fprintf(stderr, "got error %d, \"%s\"; want %d, with \"%s\"\n", e.err, text, code, words), exit(1);
	return e;
}

static inline void is_quiet(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry c;
	GIVES(fi_cq_sread(cq, &c, 1, NULL, 30), -FI_EAGAIN);
}

static inline struct fid_mr *expose(struct node *n, void *buf, size_t size, uint64_t access)
{
	struct fid_mr *mr;
	OK(fi_mr_reg(n->domain, buf, size, access, 0, 7, 0, &mr, CONTEXT(4)));
	return mr;
}

static inline unsigned char pattern(size_t i, unsigned seed)
{
	return (unsigned char)(i % 251 + i / 251 + seed);
}

static inline unsigned char *patterned(size_t size, unsigned seed)
{
	unsigned char *b = malloc(size + 1);
	for (size_t i = 0; i < size; i++)
		b[i] = pattern(i, seed);
	return b;
}

static inline bool has_pattern(const unsigned char *b, size_t size, unsigned seed)
{
	for (size_t i = 0; i < size; i++)
		if (b[i] != pattern(i, seed))
			return false;
	return true;
}
