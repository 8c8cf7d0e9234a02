/*
 * Streams tagged sends, writes or reads between two processes over a libfabric
 * RDM endpoint, and prints the columns that fi_pingpong would.
 *
 * usage: stream PROVIDER send|fresh|write|read SIZE COUNT WINDOW PORT [SERVER_IP]
 *
 * The work equals that of `weft perf`: one buffer a side, a sliding window,
 * and a clock that runs until the server says that everything has arrived.
 * "fresh" sends one message at a time, and rewrites the buffer before each.
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

enum op { SEND, RECV, WRITE, READ };
enum { DATA_TAG = 1, CONTROL_TAG = 2, CLIENT_BYTE = 0xc1, SERVER_BYTE = 0x5e };

/* What each side tells the other over a socket. */
struct card {
	char name[256];
	uint64_t addr, key;
};

static struct fi_info *info;
static struct fid_ep *ep;
static struct fid_cq *cq;
static fi_addr_t peer;
static struct card theirs;
static unsigned char *buf; /* the data, then one byte for control messages */
static void *desc;
static size_t size;
static long window;
static int fresh;
static unsigned char page[4096]; /* what fresh data is copied from */

static void fail(const char *what, const char *why)
{
	fprintf(stderr, "stream: %s: %s\n", what, why);
	exit(1);
}

#define FI(call) do { long r_ = (call); if (r_ < 0) fail(#call, fi_strerror((int)-r_)); } while (0)
#define SYS(ok) do { if (!(ok)) { perror("stream: " #ok); exit(1); } } while (0)

/* Drives progress, and returns how many operations completed. */
static long reap(void)
{
	struct fi_cq_entry done[64];
	ssize_t n = fi_cq_read(cq, done, 64);

	if (n == -FI_EAVAIL) {
		struct fi_cq_err_entry e = {0};
		fi_cq_readerr(cq, &e, 0);
		fail("completion", fi_strerror(e.err));
	}
	if (n == -FI_EAGAIN)
		return 0;
	FI(n);
	return n;
}

static void run(enum op op, void *p, size_t len, uint64_t tag, long count)
{
	/* Small operations are injected, libfabric's fastest way: no completion. */
	int inject = (op == SEND || op == WRITE) && len <= info->tx_attr->inject_size;

	for (long posted = 0, done = 0; done < count;) {
		ssize_t r = -FI_EAGAIN;

		if (posted < count && posted - done < window) {
			if (op == SEND)
				r = inject ? fi_tinject(ep, p, len, peer, tag)
					   : fi_tsend(ep, p, len, desc, peer, tag, p);
			else if (op == RECV)
				r = fi_trecv(ep, p, len, desc, FI_ADDR_UNSPEC, tag, 0, p);
			else if (op == WRITE)
				r = inject ? fi_inject_write(ep, p, len, peer, theirs.addr, theirs.key)
					   : fi_write(ep, p, len, desc, peer, theirs.addr, theirs.key, p);
			else
				r = fi_read(ep, p, len, desc, peer, theirs.addr, theirs.key, p);
		}
		if (r == -FI_EAGAIN) {
			done += reap();
			continue;
		}
		FI(r);
		posted++;
		done += inject;
	}
}

static void rewrite(void)
{
	for (size_t at = 0; at < size; at += sizeof page)
		memcpy(buf + at, page, size - at < sizeof page ? size - at : sizeof page);
}

static void phase(int client, enum op op, long count)
{
	if (fresh)
		for (long i = 0; i < count; i++) {
			if (client)
				rewrite();
			run(client ? SEND : RECV, buf, size, DATA_TAG, 1);
		}
	else if (client || op == SEND)
		run(client ? op : RECV, buf, size, DATA_TAG, count);
	run(client ? SEND : RECV, buf + size, 1, CONTROL_TAG, 1);
	run(client ? RECV : SEND, buf + size, 1, CONTROL_TAG, 1);
}

static int meet(const char *server, int port)
{
	struct sockaddr_in a = {.sin_family = AF_INET, .sin_port = htons(port)};
	int s = socket(AF_INET, SOCK_STREAM, 0);

	SYS(s >= 0);
	SYS(inet_pton(AF_INET, server ? server : "127.0.0.1", &a.sin_addr) == 1);
	if (server) {
		SYS(connect(s, (struct sockaddr *)&a, sizeof a) == 0);
		return s;
	}
	SYS(bind(s, (struct sockaddr *)&a, sizeof a) == 0 && listen(s, 1) == 0);
	SYS((s = accept(s, NULL, NULL)) >= 0);
	return s;
}

static void open_endpoint(const char *provider, int sock)
{
	struct fi_info *hints = fi_allocinfo();
	struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_CONTEXT, .size = 4 * window};
	struct fi_av_attr av_attr = {.type = FI_AV_UNSPEC};
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_mr *mr;
	struct card mine = {0};
	size_t name_len = sizeof mine.name;
	const char *node = strcmp(provider, "shm") ? "127.0.0.1" : NULL;

	SYS(hints);
	hints->caps = FI_TAGGED | FI_RMA;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup(provider);
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	FI(fi_getinfo(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), node, NULL, node ? FI_SOURCE : 0, hints, &info));
	FI(fi_fabric(info->fabric_attr, &fabric, NULL));
	FI(fi_domain(fabric, info, &domain, NULL));
	FI(fi_cq_open(domain, &cq_attr, &cq, NULL));
	FI(fi_av_open(domain, &av_attr, &av, NULL));
	FI(fi_endpoint(domain, info, &ep, NULL));
	FI(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	FI(fi_ep_bind(ep, &av->fid, 0));
	FI(fi_enable(ep));
	FI(fi_mr_reg(domain, buf, size + 1, FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE,
		     0, 1, 0, &mr, NULL));
	desc = fi_mr_desc(mr);

	FI(fi_getname(&ep->fid, mine.name, &name_len));
	mine.key = fi_mr_key(mr);
	mine.addr = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)buf : 0;
	SYS(write(sock, &mine, sizeof mine) == sizeof mine);
	SYS(recv(sock, &theirs, sizeof theirs, MSG_WAITALL) == sizeof theirs);
	if (fi_av_insert(av, theirs.name, 1, &peer, 0, NULL) != 1)
		fail("fi_av_insert", "the peer's address was refused");
}

static double seconds(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
	if (argc != 7 && argc != 8)
		fail("usage", "stream PROVIDER send|fresh|write|read SIZE COUNT WINDOW PORT [SERVER_IP]");
	int client = argc == 8;
	enum op op = !strcmp(argv[2], "write") ? WRITE : !strcmp(argv[2], "read") ? READ : SEND;
	long count = atol(argv[4]);
	size = atol(argv[3]);
	window = atol(argv[5]);
	fresh = !strcmp(argv[2], "fresh");
	memset(page, CLIENT_BYTE, sizeof page);

	SYS(posix_memalign((void **)&buf, 4096, size + 1) == 0);
	memset(buf, client ? CLIENT_BYTE : SERVER_BYTE, size + 1);
	int sock = meet(argv[7], atoi(argv[6]));
	open_endpoint(argv[1], sock);

	phase(client, op, count / 10 + 1);
	double start = seconds();
	phase(client, op, count);
	double elapsed = seconds() - start;

	for (size_t i = 0; i < size; i++)
		if (buf[i] != (op == READ ? SERVER_BYTE : CLIENT_BYTE))
			fail("check", "the data did not arrive");

	/* The server drives progress until the client has its last message. */
	char word = 0;
	if (client) {
		SYS(write(sock, &word, 1) == 1);
		if (read(sock, &word, 1) != 1)
			fail("check", "the server failed");
		printf("usec/xfer MB/sec\n%f %f\n", elapsed * 1e6 / count, size * count / elapsed / 1e6);
	} else {
		while (recv(sock, &word, 1, MSG_DONTWAIT) < 0)
			reap();
		SYS(write(sock, &word, 1) == 1);
	}
	return fi_close(&ep->fid) != 0;
}
