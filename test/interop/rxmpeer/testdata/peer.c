/*
 * One end of the conversation that ../main.go describes, on stock libfabric.
 *
 * usage: peer OWN_IP OWN_PORT [PEER_IP PEER_PORT]
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

enum { BULK = 3000000, NOTICE_LEN = 4096, BURST = 300, FIRST = 40, ADDED = 2, SWAPPED = 7 };
#define UNTAGGED UINT64_MAX
#define TAG 0x0123456789abcdefULL
#define NOTICE 0x89abcdefU
#define MESSAGE_DATA 0xfedcba9876543210ULL

static const size_t sizes[] = {0, 1, 8192, 8193, 16384, 16385, 65536, 65537, 131072, 131073, 1000003};
static const size_t word_sizes[] = {0, 1, 8192, 16385, 131073};

struct card {
	uint64_t addr, key, cq_data_size;
	struct in_addr ip;
	uint32_t port;
};

/* One registration covers it all. The peer uses only the first two fields. */
static struct memory {
	unsigned char target[BULK];
	uint64_t word;
	unsigned char out[BULK], in[BULK];
	uint64_t operand, compare, result;
} m;

static struct fid_ep *ep;
static struct fid_cq *cq;
static void *desc;
static fi_addr_t peer;
static struct card ours, theirs;
static struct fi_cq_tagged_entry notice; /* it can arrive during any wait */
static int dials;
static size_t message_no; /* the seed of its pattern */

#define MUST(ok) do { if (!(ok)) { fprintf(stderr, "peer.c:%d: not true: %s\n", __LINE__, #ok); exit(1); } } while (0)
#define FI(call) do { long r_ = (call); \
	if (r_ < 0) { fprintf(stderr, "peer.c:%d: %s\n", __LINE__, fi_strerror((int)-r_)); exit(1); } } while (0)
/* START starts an operation, however often libfabric says to try again. DO also waits for it. */
#define START(call) do { long p_; while ((p_ = (call)) == -FI_EAGAIN) MUST(!progress(NULL)); FI(p_); } while (0)
#define DO(call) ({ START(call); complete(); })

/* Returns whether one of this end's operations has completed. */
static int progress(struct fi_cq_tagged_entry *done)
{
	struct fi_cq_tagged_entry e;
	ssize_t n = fi_cq_read(cq, &e, 1);

	if (n == -FI_EAVAIL) {
		struct fi_cq_err_entry err = {0};
		FI(fi_cq_readerr(cq, &err, 0));
		FI(-err.err);
	}
	if (n == -FI_EAGAIN) {
		usleep(200); /* the peer may need this processor */
		return 0;
	}
	FI(n);
	if (e.flags & FI_REMOTE_WRITE) {
		notice = e;
		return 0;
	}
	if (done)
		*done = e;
	return 1;
}

static struct fi_cq_tagged_entry complete(void)
{
	struct fi_cq_tagged_entry e;

	while (!progress(&e))
		;
	return e;
}

/* The pattern's period is a prime, so that no misplaced segment or page fits it. */
enum { PERIOD = 251 };

static void fill(unsigned char *p, size_t n, size_t seed)
{
	for (size_t i = 0; i < n && i < PERIOD; i++)
		p[i] = (seed + i) % PERIOD;
	for (size_t have = PERIOD; have < n; have *= 2)
		memcpy(p + have, p, n - have < have ? n - have : have);
}

static int holds(const unsigned char *p, size_t n, size_t seed)
{
	for (size_t i = 0; i < n && i < PERIOD; i++)
		if (p[i] != (seed + i) % PERIOD)
			return 0;
	return n <= PERIOD || !memcmp(p, p + PERIOD, n - PERIOD);
}

static void transmit(uint64_t tag, size_t n)
{
	if (tag == UNTAGGED)
		DO(fi_send(ep, m.out, n, desc, peer, NULL));
	else
		DO(fi_tsend(ep, m.out, n, desc, peer, tag, NULL));
}

/* Sends with the word at data, if there is one. Injected messages have a packet of their own in libfabric. */
static void transmit_word(uint64_t tag, size_t n, const uint64_t *data)
{
	if (n == 1 && tag == UNTAGGED)
		START(data ? fi_injectdata(ep, m.out, n, *data, peer) : fi_inject(ep, m.out, n, peer));
	else if (n == 1)
		START(data ? fi_tinjectdata(ep, m.out, n, *data, peer, tag) : fi_tinject(ep, m.out, n, peer, tag));
	else if (!data)
		transmit(tag, n);
	else if (tag == UNTAGGED)
		DO(fi_senddata(ep, m.out, n, desc, *data, peer, NULL));
	else
		DO(fi_tsenddata(ep, m.out, n, desc, *data, peer, tag, NULL));
}

/* The message must come with the word at data, or with none. */
static void receive(uint64_t tag, size_t n, const uint64_t *data)
{
	struct fi_cq_tagged_entry e = tag == UNTAGGED
		? DO(fi_recv(ep, m.in, BULK, desc, FI_ADDR_UNSPEC, NULL))
		: DO(fi_trecv(ep, m.in, BULK, desc, FI_ADDR_UNSPEC, tag, 0, NULL));

	MUST(e.len == n);
	MUST(!(e.flags & FI_REMOTE_CQ_DATA) == !data);
	MUST(!data || e.data == *data);
}

/* Moves one message, from the end for which sends is true. */
static void message(int sends, uint64_t tag, size_t n)
{
	message_no++;
	if (sends) {
		fill(m.out, n, message_no);
		transmit(tag, n);
	} else {
		receive(tag, n, NULL);
		MUST(holds(m.in, n, message_no));
	}
}

static void step(int sends) { message(sends, UNTAGGED, 1); }

static void messages(int sends)
{
	for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
		message(sends, UNTAGGED, sizes[i]);
		message(sends, TAG + i, sizes[i]);
	}
	for (int i = 0; i < BURST; i++)
		message(sends, TAG, 100);
	puts(sends ? "sent" : "received");
}

static void with_word(int sends, uint64_t tag, size_t n, const uint64_t *data)
{
	message_no++;
	if (sends) {
		fill(m.out, n, message_no);
		transmit_word(tag, n, data);
	} else {
		receive(tag, n, data);
		MUST(holds(m.in, n, message_no));
	}
}

static void words(int sends)
{
	const uint64_t tags[] = {UNTAGGED, TAG}, zero = 0, word = MESSAGE_DATA;

	for (size_t i = 0; i < sizeof word_sizes / sizeof *word_sizes; i++) {
		size_t n = word_sizes[i];
		uint64_t own = word + n;

		for (int t = 0; t < 2; t++) {
			with_word(sends, tags[t], n, &own);
			with_word(sends, tags[t], n, NULL);
			with_word(sends, tags[t], n, &zero);
		}
		with_word(sends, TAG, n, &word); /* weft discards this one */
	}
	with_word(sends, TAG, 0, &word);
	puts(sends ? "sent words" : "received words");
}

static void initiate(void)
{
	struct iovec local = {m.out, BULK};
	struct fi_rma_iov remote = {theirs.addr, BULK, theirs.key};
	struct fi_msg_rma rma = {&local, &desc, 1, peer, &remote, 1, NULL, 0};
	uint64_t word = theirs.addr + BULK;

	fill(m.out, BULK, 1);
	DO(fi_writemsg(ep, &rma, FI_COMPLETION | FI_DELIVERY_COMPLETE));
	step(1);
	step(0);
	puts("wrote");

	local.iov_base = m.in;
	DO(fi_readmsg(ep, &rma, FI_COMPLETION | FI_DELIVERY_COMPLETE));
	MUST(holds(m.in, BULK, 2));
	puts("read");

	if (ours.cq_data_size && theirs.cq_data_size) {
		fill(m.out, NOTICE_LEN, 3);
		DO(fi_writedata(ep, m.out, NOTICE_LEN, desc, NOTICE, peer, theirs.addr, theirs.key, NULL));
		puts("notified");
	}

	m.operand = ADDED;
	DO(fi_fetch_atomic(ep, &m.operand, 1, desc, &m.result, desc, peer, word, theirs.key, FI_UINT64, FI_SUM, NULL));
	MUST(m.result == FIRST);
	m.operand = SWAPPED;
	m.compare = FIRST + ADDED;
	DO(fi_compare_atomic(ep, &m.operand, 1, desc, &m.compare, desc, &m.result, desc, peer, word, theirs.key,
			     FI_UINT64, FI_CSWAP, NULL));
	MUST(m.result == FIRST + ADDED);
	step(1);
	puts("added and swapped");
}

static void be_target(void)
{
	step(0);
	MUST(holds(m.target, BULK, 1));
	fill(m.target, BULK, 2);
	step(1);
	puts("was written");

	if (ours.cq_data_size && theirs.cq_data_size) {
		while (!notice.flags)
			MUST(!progress(NULL));
		MUST(notice.flags & FI_REMOTE_CQ_DATA);
		MUST(notice.data == NOTICE);
		MUST(holds(m.target, NOTICE_LEN, 3));
		puts("was notified");
	}

	step(0);
	MUST(m.word == SWAPPED);
	puts("was swapped");
}

static struct fid_av *open_endpoint(const char *ip, const char *port)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_TAGGED};
	struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_mr *mr;

	hints->fabric_attr->prov_name = strdup("verbs;ofi_rxm");
	hints->ep_attr->type = FI_EP_RDM;
	hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
	hints->addr_format = FI_SOCKADDR_IN;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	FI(fi_getinfo(FI_VERSION(1, 17), ip, port, FI_SOURCE, hints, &info));
	FI(fi_fabric(info->fabric_attr, &fabric, NULL));
	FI(fi_domain(fabric, info, &domain, NULL));
	FI(fi_cq_open(domain, &cq_attr, &cq, NULL));
	FI(fi_av_open(domain, &av_attr, &av, NULL));
	FI(fi_endpoint(domain, info, &ep, NULL));
	FI(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	FI(fi_ep_bind(ep, &av->fid, 0));
	FI(fi_enable(ep));
	FI(fi_mr_reg(domain, &m, sizeof m, FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE,
		     0, 0, 0, &mr, NULL));
	desc = fi_mr_desc(mr);
	ours = (struct card){(uintptr_t)&m, fi_mr_key(mr), info->domain_attr->cq_data_size, {inet_addr(ip)}, atoi(port)};
	return av;
}

static void insert(struct fid_av *av, in_addr_t ip, int port)
{
	struct sockaddr_in a = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {ip}};

	MUST(fi_av_insert(av, &a, 1, &peer, 0, NULL) == 1);
}

int main(int argc, char **argv)
{
	MUST(argc == 3 || argc == 5);
	setlinebuf(stdout);
	dials = argc == 5;
	m.word = FIRST;
	struct fid_av *av = open_endpoint(argv[1], argv[2]);
	printf("libfabric %d.%d\nlistening on %s:%s\n", FI_MAJOR(fi_version()), FI_MINOR(fi_version()), argv[1], argv[2]);

	memcpy(m.out, &ours, sizeof ours);
	if (dials) {
		insert(av, inet_addr(argv[3]), atoi(argv[4]));
		transmit(UNTAGGED, sizeof ours);
	}
	receive(UNTAGGED, sizeof theirs, NULL);
	memcpy(&theirs, m.in, sizeof theirs);
	if (!dials) {
		insert(av, theirs.ip.s_addr, theirs.port);
		transmit(UNTAGGED, sizeof ours);
	}

	for (int dialer = 1; dialer >= 0; dialer--) {
		messages(dials == dialer);
		words(dials == dialer);
		if (dials == dialer)
			initiate();
		else
			be_target();
	}
	step(dials);
	step(!dials);
	FI(fi_close(&ep->fid));
	return 0;
}
