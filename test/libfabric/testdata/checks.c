// checks NAME runs one check of the provider, and with no name lists them. Those with two nodes have both in one process.
#include "node.h"

#define WORD_AT(p) ((uint64_t)(uintptr_t)(p))
#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)

static struct node a, b; // a sends to b

static void pair(void)
{
	open_node(&a);
	if (a.type == FI_EP_MSG) {
		b.type = FI_EP_MSG;
		open_listener(&b);
		struct sockaddr_in to = name_of(&b);
		OK(fi_connect(a.ep, &to, "hello", 5));
		accept_one(&b);
		next_event(&a, FI_CONNECTED, "welcome");
		return;
	}
	open_node(&b);
	a.peer = insert(&a, name_of(&b));
	b.peer = insert(&b, name_of(&a));
}

static void unpair(void)
{
	close_node(&a);
	close_node(&b);
	a = b = (struct node){0};
}

static void both_types(void (*check)(void))
{
	for (int i = 0; i < 2; i++) {
		a.type = i ? FI_EP_MSG : FI_EP_RDM;
		a.counts = b.counts = true;
		pair();
		check();
		unpair();
	}
}

static void tsend(struct node *n, uint64_t tag, const char *text)
{
	OK(fi_tinject(n->ep, text, strlen(text), n->peer, tag));
}

// settle returns once all that a has sent has come to b.
static void settle(void)
{
	OK(fi_trecv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 999, 0, NULL));
	tsend(&a, 999, "");
	GIVES(next(b.rx).tag, 999);
}

static void every_form(void)
{
	const size_t sizes[] = {0, 1, 8128, 8129, 40000, 300000, image_size};
	unsigned char *in = malloc(image_size + 1);
	for (unsigned i = 0; i < 2 * 6 * sizeof sizes / sizeof *sizes; i++) {
		bool tagged = i % 2;
		unsigned form = i / 2 % 6;
		size_t size = sizes[i / 12];
		unsigned char *out = patterned(size, i);
		struct iovec from[] = {{out, size / 3}, {NULL, 0}, {out + size / 3, size - size / 3}}, to[] = {{in, size / 2}, {in + size / 2, size - size / 2 + 1}};
		struct fi_msg m = {from, NULL, 3, a.peer, CONTEXT(5), 77};
		struct fi_msg_tagged t = {from, NULL, 3, a.peer, i, 0, CONTEXT(5), 77};
		uint64_t flags = FI_REMOTE_CQ_DATA | FI_DELIVERY_COMPLETE;
		ssize_t err = form == 0	  ? (tagged ? fi_tsend(a.ep, out, size, NULL, a.peer, i, CONTEXT(5)) : fi_send(a.ep, out, size, NULL, a.peer, CONTEXT(5)))
			      : form == 1 ? (tagged ? fi_tsendv(a.ep, from, NULL, 3, a.peer, i, CONTEXT(5)) : fi_sendv(a.ep, from, NULL, 3, a.peer, CONTEXT(5)))
			      : form == 2 ? (tagged ? fi_tsendmsg(a.ep, &t, flags) : fi_sendmsg(a.ep, &m, flags))
			      : form == 3 ? (tagged ? fi_tsenddata(a.ep, out, size, NULL, 77, a.peer, i, CONTEXT(5)) : fi_senddata(a.ep, out, size, NULL, 77, a.peer, CONTEXT(5)))
			      : form == 4 ? (tagged ? fi_tinjectdata(a.ep, out, size, 77, a.peer, i) : fi_injectdata(a.ep, out, size, 77, a.peer))
					  : (tagged ? fi_tinject(a.ep, out, size, a.peer, i) : fi_inject(a.ep, out, size, a.peer));
		if (form >= 4)
			memset(out, 0, size);
		GIVES(err, form >= 4 && size > a.info->tx_attr->inject_size ? -FI_EMSGSIZE : 0);
		if (!err) {
			OK(tagged ? fi_trecvv(b.ep, to, NULL, 2, FI_ADDR_UNSPEC, i, 0, CONTEXT(6)) : fi_recvv(b.ep, to, NULL, 2, FI_ADDR_UNSPEC, CONTEXT(6)));
			struct fi_cq_tagged_entry c = next(b.rx);
			uint64_t kind = tagged ? FI_TAGGED : FI_MSG, data = form >= 2 && form <= 4 ? FI_REMOTE_CQ_DATA : 0;
			CHECK(c.op_context == CONTEXT(6) && c.flags == (kind | FI_RECV | data) && c.len == size && c.tag == (tagged ? i : 0) && c.data == (data ? 77 : 0));
			CHECK(has_pattern(in, size, i));
			CHECK(form >= 4 || ((c = next(a.tx)).op_context == CONTEXT(5) && c.flags == (kind | FI_SEND)));
		}
		free(out);
	}
	is_quiet(a.tx);
	GIVES(fi_cntr_read(a.local), fi_cntr_read(b.local));
	free(in);
}

static void matching(void)
{
	char text[8] = {0};
	// No tagged receive takes a message that has no tag, nor the other way round.
	OK(fi_trecv(b.ep, text, 8, NULL, FI_ADDR_UNSPEC, 0, ~0ULL, CONTEXT(1)));
	OK(fi_inject(a.ep, "plain", 5, a.peer));
	tsend(&a, 1ULL << 63, "high");
	struct fi_cq_tagged_entry c = next(b.rx);
	CHECK(c.tag == 1ULL << 63 && strcmp(text, "high") == 0);
	tsend(&a, 0, "zero");
	OK(fi_trecv(b.ep, text, 8, NULL, FI_ADDR_UNSPEC, 5, ~0ULL, NULL));
	CHECK(next(b.rx).tag == 0 && strcmp(text, "zero") == 0);
	OK(fi_recv(b.ep, text, 8, NULL, FI_ADDR_UNSPEC, NULL));
	CHECK(next(b.rx).len == 5 && strcmp(text, "plain") == 0);
	GIVES(fi_tinject(a.ep, "", 0, a.peer, ~0ULL), -FI_EINVAL);

	tsend(&a, 0x12, "too long");
	OK(fi_trecv(b.ep, text, 3, NULL, FI_ADDR_UNSPEC, 0x10, 0xf, CONTEXT(9)));
	struct fi_cq_err_entry e = next_error(b.rx, FI_ETRUNC, "it has 8 bytes and the buffer 3");
	CHECK(e.op_context == CONTEXT(9) && e.len == 3 && e.olen == 5 && e.tag == 0x12 && memcmp(text, "tooin", 5) == 0);
	GIVES(fi_cntr_readerr(b.local), 1);
}

static void look(uint64_t tag, uint64_t flags, void *context, void *buf, size_t size)
{
	OK(fi_trecvmsg(b.ep, &(struct fi_msg_tagged){&(struct iovec){buf, size}, NULL, 1, FI_ADDR_UNSPEC, tag, 0, context, 0}, flags));
}

static void peeking(void)
{
	struct fi_context first, second;
	unsigned char *image = patterned(image_size, 1), *in = malloc(image_size);
	look(1, FI_PEEK, &first, NULL, 0);
	CHECK(next_error(b.rx, FI_ENOMSG, "no message").op_context == &first);
	OK(fi_tsenddata(a.ep, image, image_size, NULL, 42, a.peer, 1, NULL));
	OK(fi_tsend(a.ep, image, image_size, NULL, a.peer, 1, NULL));
	tsend(&a, 1, "third");
	tsend(&a, 1, "fourth");
	settle();
	for (int i = 0; i < 2; i++) {
		look(1, FI_PEEK | (i ? FI_CLAIM : 0), &first, NULL, 0);
		struct fi_cq_tagged_entry c = next(b.rx);
		CHECK(c.len == image_size && c.data == 42 && c.tag == 1 && c.op_context == &first);
	}
	look(1, FI_PEEK | FI_CLAIM, &second, NULL, 0);
	GIVES(next(b.rx).data, 0);
	look(1, FI_PEEK | FI_DISCARD, NULL, NULL, 0);
	GIVES(next(b.rx).len, 5);
	look(1, 0, NULL, in, 6);
	CHECK(next(b.rx).len == 6 && memcmp(in, "fourth", 6) == 0);
	look(1, FI_CLAIM | FI_DISCARD, &second, NULL, 0);
	CHECK(next(b.rx).op_context == &second);
	look(1, FI_CLAIM, &first, in, image_size);
	CHECK(next(b.rx).data == 42 && has_pattern(in, image_size, 1));
	next(a.tx), next(a.tx);
	GIVES(fi_trecvmsg(b.ep, &(struct fi_msg_tagged){.context = &first}, FI_CLAIM), -FI_EINVAL);

	look(2, 0, &first, in, 8);
	look(2, 0, &second, in, 8);
	OK(fi_cancel(&b.ep->fid, &first));
	CHECK(next_error(b.rx, FI_ECANCELED, "cancelled").op_context == &first);
	OK(fi_cancel(&b.ep->fid, &first));
	tsend(&a, 2, "kept");
	CHECK(next(b.rx).op_context == &second);
	free(image), free(in);
}

static void post_many(void *buf, size_t size, int context)
{
	OK(fi_recvmsg(b.ep, &(struct fi_msg){&(struct iovec){buf, size}, NULL, 1, FI_ADDR_UNSPEC, CONTEXT(context), 0}, FI_MULTI_RECV));
}

static void filled(int context, const char *at, const char *text, uint64_t flags)
{
	struct fi_cq_tagged_entry c = next(b.rx);
	GIVES((uintptr_t)c.op_context, context);
	GIVES(c.flags, FI_MSG | FI_RECV | flags);
	CHECK(c.buf == at && c.len == strlen(text) && memcmp(at, text, c.len) == 0);
}

static void multi_receive(void)
{
	char first[12], second[12], plain[12];
	OK(fi_setopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){3}, sizeof(size_t)));
	post_many(first, sizeof first, 1);
	post_many(second, sizeof second, 2);
	OK(fi_recv(b.ep, plain, sizeof plain, NULL, FI_ADDR_UNSPEC, CONTEXT(3)));
	OK(fi_recv(b.ep, plain, sizeof plain, NULL, FI_ADDR_UNSPEC, CONTEXT(4)));
	OK(fi_cancel(&b.ep->fid, CONTEXT(3)));
	next_error(b.rx, FI_ECANCELED, "cancelled");
	const char *texts[] = {"one", "two", "seventeen", "4", "last"};
	for (int i = 0; i < 5; i++)
		OK(fi_inject(a.ep, texts[i], strlen(texts[i]), a.peer));
	filled(1, first, "one", 0);
	filled(1, first + 3, "two", 0);
	struct fi_cq_tagged_entry c = next(b.rx); // the third does not fit, and is not cut
	CHECK(c.op_context == CONTEXT(1) && c.flags == FI_MULTI_RECV);
	filled(2, second, "seventeen", 0);
	filled(2, second + 9, "4", FI_MULTI_RECV);
	filled(4, plain, "last", 0);

	// Messages that have come early.
	for (int i = 0; i < 4; i++)
		OK(fi_inject(a.ep, texts[i], strlen(texts[i]), a.peer));
	settle();
	post_many(first, sizeof first, 1);
	post_many(second, sizeof second, 2);
	filled(1, first, "one", 0);
	filled(1, first + 3, "two", 0);
	GIVES(next(b.rx).flags, FI_MULTI_RECV);
	filled(2, second, "seventeen", 0);
	filled(2, second + 9, "4", FI_MULTI_RECV);

	// The buffer is given back only when a long message has all come, though a later one has.
	unsigned char *image = patterned(image_size, 3), *in = malloc(image_size + 2);
	post_many(in, image_size + 2, 5);
	OK(fi_setopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){1}, sizeof(size_t)));
	post_many(in, 0, 6);
	OK(fi_cancel(&b.ep->fid, CONTEXT(6)));
	OK(fi_cancel(&b.ep->fid, CONTEXT(5)));
	CHECK(next_error(b.rx, FI_ECANCELED, "cancelled").flags & next_error(b.rx, FI_ECANCELED, "cancelled").flags & FI_MULTI_RECV);
	post_many(in, image_size + 2, 7);
	OK(fi_send(a.ep, image, image_size, NULL, a.peer, NULL));
	OK(fi_inject(a.ep, "ok", 2, a.peer));
	CHECK(!(next(b.rx).flags & FI_MULTI_RECV) && (next(b.rx).flags & FI_MULTI_RECV));
	CHECK(has_pattern(in, image_size, 3) && memcmp(in + image_size, "ok", 2) == 0);
	next(a.tx);
	free(image), free(in);
}

static void writing_and_reading(void)
{
	enum { size = 200000, cut = 70000 };
	unsigned char *region = calloc(1, size), *in = malloc(size);
	struct fid_mr *mr = expose(&b, region, size, REMOTE);
	uint64_t at = WORD_AT(region), key = fi_mr_key(mr);
	struct fi_rma_iov ranges[] = {{at, 100, key}, {at + 100, size - 100, key}};
	for (unsigned form = 0; form < 6; form++) {
		size_t n = form >= 4 ? 1000 : size;
		unsigned char *out = patterned(n, form);
		struct iovec from[] = {{out, cut}, {out + cut, size - cut}}, to[] = {{in, n - 1}, {in + n - 1, 1}};
		OK(form == 0   ? fi_write(a.ep, out, n, NULL, a.peer, at, key, CONTEXT(1))
		   : form == 1 ? fi_writev(a.ep, from, NULL, 2, a.peer, at, key, CONTEXT(1))
		   : form == 2 ? fi_writemsg(a.ep, &(struct fi_msg_rma){from, NULL, 2, a.peer, ranges, 2, CONTEXT(1), 1ULL << 63}, FI_REMOTE_CQ_DATA)
		   : form == 3 ? fi_writedata(a.ep, out, n, NULL, 1ULL << 63, a.peer, at, key, CONTEXT(1))
		   : form == 4 ? fi_inject_writedata(a.ep, out, n, 1ULL << 63, a.peer, at, key)
			       : fi_inject_write(a.ep, out, n, a.peer, at, key));
		if (form >= 4)
			memset(out, 0, n);
		else
			CHECK(next(a.tx).flags == (FI_RMA | FI_WRITE) && has_pattern(region, n, form));
		if (form >= 2 && form <= 4) {
			struct fi_cq_tagged_entry c = next(b.rx);
			CHECK(c.data == 1ULL << 63 && c.len == n && !c.op_context && has_pattern(region, n, form));
		}
		OK(form % 3 == 0   ? fi_read(a.ep, in, n, NULL, a.peer, at, key, CONTEXT(2))
		   : form % 3 == 1 ? fi_readv(a.ep, to, NULL, 2, a.peer, at, key, CONTEXT(2))
				   : fi_readmsg(a.ep, &(struct fi_msg_rma){to, NULL, 2, a.peer, ranges, 2, CONTEXT(2), 0}, 0));
		CHECK(next(a.tx).flags == (FI_RMA | FI_READ) && has_pattern(in, n, form));
		OK(fi_cntr_wait(b.read, form + 1, patience));
		OK(fi_cntr_wait(a.local, 2 * form + 2, patience));
		GIVES(fi_cntr_read(b.written), form + 1); // once, however many pieces
		GIVES(fi_cntr_read(b.read), form + 1);
		free(out);
	}
	OK(fi_mr_bind(mr, &b.local->fid, FI_REMOTE_WRITE));
	OK(fi_writedata(a.ep, NULL, 0, NULL, 5, a.peer, at + size, key, NULL));
	CHECK(next(a.tx).len == 0 && next(b.rx).data == 5);
	GIVES(fi_cntr_read(b.local), 1);
	for (uint64_t i = 0; i < 10000; i++) // more than the engine lets wait unread
		OK(fi_inject_writedata(a.ep, &i, 8, i, a.peer, at, key));
	for (uint64_t i = 0; i < 10000; i++)
		GIVES(next(b.rx).data, i);
	OK(fi_close(&mr->fid));
	free(region), free(in);
}

static void atomics(void)
{
	struct fi_atomic_attr attr;
	OK(fi_query_atomic(a.domain, FI_DOUBLE, FI_SUM, &attr, FI_FETCH_ATOMIC));
	GIVES(fi_query_atomic(a.domain, FI_DOUBLE, FI_BOR, &attr, 0), -FI_EOPNOTSUPP);
	GIVES(fi_atomicvalid(a.ep, FI_LONG_DOUBLE, FI_SUM, &(size_t){0}), -FI_EOPNOTSUPP);
	GIVES(fi_atomicvalid(a.ep, FI_INT32, FI_CSWAP, &(size_t){0}), -FI_EOPNOTSUPP);
	size_t n = attr.count;
	double *row = calloc(n + 1, 8), *add = calloc(n + 1, 8), *old = calloc(n + 1, 8);
	struct fid_mr *mr = expose(&b, row, 8 * n, REMOTE);
	uint64_t at = WORD_AT(row), key = fi_mr_key(mr);
	for (size_t i = 0; i < n; i++)
		add[i] = (double)i + 0.5;
	struct fi_ioc values[] = {{add, 3}, {add + 3, n - 3}}, results[] = {{old, n - 1}, {old + n - 1, 1}};
	struct fi_rma_ioc ranges[] = {{at, 1, key}, {at + 8, n - 1, key}};
	struct fi_msg_atomic m = {values, NULL, 2, a.peer, ranges, 2, FI_DOUBLE, FI_SUM, CONTEXT(1), 9};
	OK(fi_inject_atomic(a.ep, add, n, a.peer, at, key, FI_DOUBLE, FI_SUM));
	OK(fi_atomic(a.ep, add, n, NULL, a.peer, at, key, FI_DOUBLE, FI_SUM, CONTEXT(1)));
	OK(fi_atomicv(a.ep, values, NULL, 2, a.peer, at, key, FI_DOUBLE, FI_SUM, CONTEXT(1)));
	GIVES(fi_atomicmsg(a.ep, &m, FI_REMOTE_CQ_DATA), -FI_ENOSYS);
	OK(fi_atomicmsg(a.ep, &(struct fi_msg_atomic){values, NULL, 2, a.peer, &(struct fi_rma_ioc){at, n, key}, 1, FI_DOUBLE, FI_SUM, NULL, 9}, FI_REMOTE_CQ_DATA));
	CHECK(next(b.rx).data == 9 && row[n - 1] == 4 * add[n - 1]);
	for (int i = 0; i < 3; i++)
		GIVES(next(a.tx).flags, FI_ATOMIC | FI_WRITE);
	for (int form = 0; form < 4; form++) {
		OK(form == 0   ? fi_fetch_atomic(a.ep, add, n, NULL, old, NULL, a.peer, at, key, FI_DOUBLE, FI_SUM, NULL)
		   : form == 1 ? fi_fetch_atomicv(a.ep, values, NULL, 2, results, NULL, 2, a.peer, at, key, FI_DOUBLE, FI_SUM, NULL)
		   : form == 2 ? fi_fetch_atomicmsg(a.ep, &m, results, NULL, 2, 0)
			       : fi_fetch_atomic(a.ep, NULL, n, NULL, old, NULL, a.peer, at, key, FI_DOUBLE, FI_ATOMIC_READ, NULL));
		GIVES(next(a.tx).flags, FI_ATOMIC | FI_READ);
		for (size_t i = 0; i < n; i++)
			CHECK(old[i] == (4 + form) * add[i]);
	}
	old[1] = -1; // so that the second is not swapped
	m.op = FI_CSWAP;
	OK(fi_compare_atomicmsg(a.ep, &m, results, NULL, 2, results, NULL, 2, 0));
	next(a.tx);
	CHECK(row[0] == add[0] && row[1] == 7 * add[1] && old[1] == row[1] && row[n - 1] == add[n - 1]);
	int16_t *shorts = (void *)row, swap = -5, compare = shorts[1], earlier;
	OK(fi_compare_atomic(a.ep, &swap, 1, NULL, &compare, NULL, &earlier, NULL, a.peer, at + 2, key, FI_INT16, FI_CSWAP, NULL));
	next(a.tx);
	CHECK(shorts[1] == -5 && earlier == compare);
	CHECK(fi_cntr_read(b.written) == 9 && fi_cntr_read(b.read) == 1);
	GIVES(fi_atomic(a.ep, add, n + 1, NULL, a.peer, at, key, FI_DOUBLE, FI_SUM, NULL), -FI_EINVAL);
	GIVES(fi_atomic(a.ep, add, 1, NULL, a.peer, at, key, FI_DOUBLE, FI_BAND, NULL), -FI_EOPNOTSUPP);
	OK(fi_close(&mr->fid));
	free(row), free(add), free(old);
}

// Each of a write, a write with data, a read and an atomic fails, among others that succeed.
static void refused(uint64_t at, uint64_t key, uint64_t good_at, uint64_t good_key, const char *words)
{
	uint64_t word = 1, in, seen = 0;
	OK(fi_write(a.ep, &word, 8, NULL, a.peer, at, key, CONTEXT(1)));
	OK(fi_writedata(a.ep, &word, 8, NULL, 0, a.peer, at, key, CONTEXT(2)));
	OK(fi_read(a.ep, &in, 8, NULL, a.peer, at, key, CONTEXT(4)));
	OK(fi_atomic(a.ep, &word, 1, NULL, a.peer, at, key, FI_UINT64, FI_SUM, CONTEXT(8)));
	OK(fi_inject_write(a.ep, &word, 8, a.peer, at, key));
	for (int i = 0; i < 5; i++)
		seen += 16 + (uintptr_t)next_error(a.tx, FI_EACCES, words).op_context;
	GIVES(seen, 5 * 16 + 15);
	OK(fi_write(a.ep, &word, 8, NULL, a.peer, good_at, good_key, NULL));
	next(a.tx);
	is_quiet(b.rx);
}

static void bad_access(void)
{
	uint64_t words[4] = {0}, good = 0;
	struct fid_mr *open = expose(&b, &good, 8, REMOTE), *mr = expose(&b, &words[1], 16, REMOTE), *local = expose(&b, words, 32, FI_SEND | FI_RECV);
	uint64_t at = WORD_AT(&words[1]), key = fi_mr_key(mr), good_at = WORD_AT(&good), good_key = fi_mr_key(open);
	refused(at, key ^ 1, good_at, good_key, "no region with this key");
	refused(at + 9, key, good_at, good_key, "out of range");
	refused(at - 1, key, good_at, good_key, "out of range");
	refused(0, key, good_at, good_key, "that starts at 0x");
	refused(UINT64_MAX - 3, key, good_at, good_key, "out of range");
	refused(at, fi_mr_key(local), good_at, good_key, "must register it with FI_REMOTE_");
	OK(fi_close(&mr->fid));
	mr = expose(&b, &words[1], 16, REMOTE);
	refused(at, key, good_at, good_key, "closed");
	CHECK(!(words[0] | words[1] | words[2] | words[3]));
	GIVES(fi_cntr_readerr(a.local), 7 * 5);
	OK(fi_close(&mr->fid));
	OK(fi_close(&local->fid));
	OK(fi_close(&open->fid));
}

static void check_messages(void) { both_types(every_form); }
static void check_matching(void) { both_types(matching); }
static void check_peeking(void) { both_types(peeking); }
static void check_multi_receive(void) { both_types(multi_receive); }
static void check_access(void) { both_types(writing_and_reading); }
static void check_atomics(void) { both_types(atomics); }
static void check_bad_access(void) { both_types(bad_access); }

static void check_sources(void)
{
	struct node c = {0};
	struct fi_cq_tagged_entry entry;
	fi_addr_t from;
	char text[2] = {0};
	pair();
	open_node(&c);
	c.peer = insert(&c, name_of(&b));
	// A buffer for many of one peer's messages does not hold up a later receive from anyone.
	char many[8] = {0};
	OK(fi_recvmsg(b.ep, &(struct fi_msg){&(struct iovec){many, sizeof many}, NULL, 1, b.peer, CONTEXT(1), 0}, FI_MULTI_RECV));
	OK(fi_recv(b.ep, text, 1, NULL, FI_ADDR_UNSPEC, CONTEXT(2)));
	OK(fi_inject(c.ep, "c", 1, c.peer));
	filled(2, text, "c", 0);
	OK(fi_inject(a.ep, "from a..", 8, a.peer));
	filled(1, many, "from a..", FI_MULTI_RECV);

	tsend(&c, 1, "c");
	OK(fi_trecv(b.ep, text, 1, NULL, b.peer, 1, 0, NULL));
	is_quiet(b.rx);
	tsend(&a, 1, "a");
	GIVES(fi_cq_sreadfrom(b.rx, &entry, 1, &from, NULL, patience), 1);
	CHECK(*text == 'a' && from == b.peer);
	OK(fi_trecv(b.ep, text, 1, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
	GIVES(fi_cq_sreadfrom(b.rx, &entry, 1, &from, NULL, patience), 1);
	CHECK(*text == 'c' && from == FI_ADDR_NOTAVAIL);

	// A peer that was met before it was inserted, in a place that another has left.
	tsend(&c, 2, "d");
	OK(fi_av_remove(b.av, &b.peer, 1, 0));
	GIVES(fi_tinject(b.ep, "", 0, b.peer, 0), -FI_EINVAL);
	GIVES(insert(&b, name_of(&c)), b.peer);
	OK(fi_trecv(b.ep, text, 1, NULL, b.peer, 2, 0, NULL));
	GIVES(fi_cq_sreadfrom(b.rx, &entry, 1, &from, NULL, patience), 1);
	CHECK(*text == 'd' && from == b.peer);

	struct sockaddr_in gone = name_of(&c), nothing = {0};
	close_node(&c);
	OK(fi_send(a.ep, "", 0, NULL, insert(&a, gone), CONTEXT(1)));
	CHECK(next_error(a.tx, FI_ECONNREFUSED, "start the peer first").op_context == CONTEXT(1));
	GIVES(fi_av_insert(a.av, &nothing, 1, &from, 0, NULL), 0);
	GIVES(fi_send(a.ep, "", 0, NULL, from, NULL), -FI_EINVAL);
	a.peer = insert(&a, name_of(&a));
	tsend(&a, 3, "s");
	OK(fi_trecv(a.ep, text, 1, NULL, a.peer, 3, 0, NULL));
	CHECK(next(a.rx).len == 1 && *text == 's');
	unpair();
}

static void check_formats(void)
{
	const size_t words[] = {0, 1, 3, 5, 6};
	for (int format = FI_CQ_FORMAT_CONTEXT; format <= FI_CQ_FORMAT_TAGGED; format++) {
		uint64_t out[13];
		char in[4];
		a.bind_flags = FI_SELECTIVE_COMPLETION;
		b.format = format;
		pair();
		for (int i = 1; i <= 2; i++) {
			OK(fi_trecv(b.ep, in, 4, NULL, FI_ADDR_UNSPEC, 8, 0, CONTEXT(i)));
			struct fi_msg_tagged m = {&(struct iovec){"abc", 3}, NULL, 1, a.peer, 8, 0, CONTEXT(i), 9};
			OK(fi_tsendmsg(a.ep, &m, FI_REMOTE_CQ_DATA | (i == 2 ? FI_COMPLETION | FI_MATCH_COMPLETE : 0)));
		}
		CHECK(next(a.tx).op_context == CONTEXT(2));
		memset(out, 0xff, sizeof out);
		GIVES(fi_cq_sread(b.rx, out, 2, NULL, patience), 2);
		uint64_t want[] = {2, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA, 3, WORD_AT(in), 9, 8};
		CHECK(out[0] == 1 && memcmp(out + words[format], want, 8 * words[format]) == 0 && out[2 * words[format]] == UINT64_MAX);
		// Many programs do not clear an error entry.
		struct fi_cq_err_entry e;
		memset(&e, 0x5a, sizeof e);
		look(1, FI_PEEK, NULL, NULL, 0);
		GIVES(fi_cq_sread(b.rx, out, 1, NULL, patience), -FI_EAVAIL);
		CHECK(fi_cq_readerr(b.rx, &e, 0) == 1 && strstr(fi_cq_strerror(b.rx, e.prov_errno, e.err_data, NULL, 0), "no message"));
		unpair();
	}
}

static void check_keys(void)
{
	uint64_t words[2] = {0}, last = 0, ones = 0, zeros = 0;
	pair();
	for (int i = 0; i < 100; i++) {
		struct fid_mr *mr = expose(&b, words, 8, REMOTE);
		CHECK(fi_mr_key(mr) != last);
		last = fi_mr_key(mr), ones |= last, zeros |= ~last;
		OK(fi_close(&mr->fid));
	}
	CHECK((ones & zeros) == UINT64_MAX);
	// A key opens nothing in another domain of the same program.
	struct fid_mr *mr = expose(&a, words, 8, REMOTE), *twin;
	OK(fi_write(a.ep, &last, 8, NULL, a.peer, WORD_AT(words), fi_mr_key(mr), NULL));
	next_error(a.tx, FI_EACCES, "no region");
	OK(fi_close(&mr->fid));
	unpair();

	b.own_keys = true;
	pair();
	for (uint64_t i = 0; i < 200; i++) {
		mr = expose(&b, &words[i % 2], 8, REMOTE);
		GIVES(fi_mr_key(mr), 7);
		GIVES(fi_mr_reg(b.domain, words, 8, REMOTE, 0, 7, 0, &twin, NULL), -FI_ENOKEY);
		OK(fi_write(a.ep, &i, 8, NULL, a.peer, 0, 7, NULL));
		next(a.tx);
		GIVES(words[i % 2], i);
		OK(fi_close(&mr->fid));
	}
	// Closing a region leaves alone what this side is doing with its memory.
	mr = expose(&b, words, 16, REMOTE);
	OK(fi_recv(b.ep, words, 16, NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_close(&mr->fid));
	OK(fi_inject(a.ep, "late", 4, a.peer));
	GIVES(next(b.rx).len, 4);
	unpair();
}

static void check_strict_order(void)
{
	unsigned char *region = patterned(image_size, 1), *in = malloc(image_size), *out = patterned(image_size, 2);
	a.order = FI_ORDER_WAR | FI_ORDER_SAR | FI_ORDER_WAS;
	pair();
	struct fid_mr *mr = expose(&b, region, image_size, REMOTE);
	OK(fi_read(a.ep, in, image_size, NULL, a.peer, WORD_AT(region), fi_mr_key(mr), NULL));
	OK(fi_write(a.ep, out, image_size, NULL, a.peer, WORD_AT(region), fi_mr_key(mr), NULL));
	next(a.tx), next(a.tx);
	CHECK(has_pattern(in, image_size, 1) && has_pattern(region, image_size, 2));
	OK(fi_close(&mr->fid));
	unpair();
	free(region), free(in), free(out);
}

static bool readable(struct fid *fid, int timeout)
{
	int fd;
	OK(fi_control(fid, FI_GETWAIT, &fd));
	return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout) == 1;
}

static void check_waiting(void)
{
	struct fi_cq_tagged_entry c;
	uint64_t word = 0;
	b.counts = true;
	pair();
	struct fid_mr *mr = expose(&b, &word, 8, REMOTE);
	struct fid *all[] = {&b.rx->fid, &b.written->fid, &b.eq->fid};
	for (uint64_t i = 1; i <= 20; i++) {
		OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
		OK(fi_trywait(b.fabric, all, 3));
		CHECK(!readable(all[0], 0) && !readable(all[1], 0) && !readable(all[2], 0));
		OK(fi_inject(a.ep, "", 0, a.peer));
		CHECK(readable(all[0], patience));
		GIVES(fi_trywait(b.fabric, all, 3), -FI_EAGAIN);
		GIVES(fi_cq_read(b.rx, &c, 1), 1);
		OK(fi_trywait(b.fabric, all, 3));
		OK(fi_inject_write(a.ep, &i, 8, a.peer, WORD_AT(&word), fi_mr_key(mr)));
		CHECK(readable(all[1], patience) && fi_cntr_read(b.written) == i && word == i);
	}
	GIVES(fi_eq_write(b.eq, FI_NOTIFY, &(struct fi_eq_entry){0}, sizeof(struct fi_eq_entry), 0), sizeof(struct fi_eq_entry));
	CHECK(readable(all[2], patience));
	GIVES(fi_cntr_wait(b.written, 21, 20), -FI_ETIMEDOUT);
	OK(fi_cq_signal(b.rx));
	GIVES(fi_cq_sread(b.rx, &c, 1, NULL, -1), -FI_EAGAIN);
	OK(fi_close(&mr->fid));
	unpair();
}

static void check_connecting(void)
{
	struct fi_eq_err_entry e = {0};
	uint32_t kind;
	char text[512];
	a.type = b.type = FI_EP_MSG;
	open_node(&a);
	open_listener(&b);
	struct sockaddr_in to = name_of(&b), peer;
	GIVES(fi_inject(a.ep, "", 0, 0), -FI_ENOTCONN);
	OK(fi_connect(a.ep, &to, "me?", 3));
	struct fi_info *info = next_event(&b, FI_CONNREQ, "me?");
	OK(fi_reject(b.pep, info->handle, "n\0o", 3));
	GIVES(fi_reject(b.pep, info->handle, NULL, 0), -FI_EINVAL);
	fi_freeinfo(info);
	GIVES(fi_eq_sread(a.eq, &kind, text, sizeof text, patience, 0), -FI_EAVAIL);
	GIVES(fi_eq_readerr(a.eq, &e, 0), sizeof e);
	CHECK(e.fid == &a.ep->fid && e.context == CONTEXT(2) && e.err == FI_ECONNREFUSED && e.err_data_size == 3 && memcmp(e.err_data, "n\0o", 3) == 0);
	CHECK(strstr(fi_eq_strerror(a.eq, e.prov_errno, e.err_data, text, sizeof text), "fi_reject"));
	OK(fi_close(&a.ep->fid));

	// Closing the endpoint that was to accept is an answer too.
	open_endpoint(&a, a.info);
	OK(fi_connect(a.ep, &to, NULL, 0));
	open_endpoint(&b, info = next_event(&b, FI_CONNREQ, ""));
	fi_freeinfo(info);
	OK(fi_close(&b.ep->fid));
	GIVES(fi_eq_sread(a.eq, &kind, text, sizeof text, patience, 0), -FI_EAVAIL);
	GIVES(fi_eq_readerr(a.eq, &e, 0), sizeof e);
	CHECK(strstr(fi_eq_strerror(a.eq, e.prov_errno, e.err_data, text, sizeof text), "without fi_accept"));
	OK(fi_close(&a.ep->fid));

	open_endpoint(&a, a.info);
	OK(fi_recv(a.ep, text, 8, NULL, 0, CONTEXT(1)));
	OK(fi_recv(a.ep, text, 8, NULL, 0, CONTEXT(2)));
	OK(fi_connect(a.ep, &to, "hello", 5));
	accept_one(&b);
	OK(fi_inject(b.ep, "early", 5, 0));
	OK(fi_shutdown(b.ep, 0));
	next_event(&a, FI_CONNECTED, "welcome");
	OK(fi_getpeer(a.ep, &peer, &(size_t){sizeof peer}));
	GIVES(peer.sin_port, to.sin_port);
	next_event(&a, FI_SHUTDOWN, "");
	CHECK(next(a.rx).op_context == CONTEXT(1) && next_error(a.rx, FI_ECANCELED, "shut down").op_context == CONTEXT(2));
	OK(fi_send(a.ep, "", 0, NULL, 0, NULL));
	next_error(a.tx, FI_ENOTCONN, "closed");
	OK(fi_close(&a.ep->fid));

	// A listener that closes turns away those that its program has not heard of.
	open_endpoint(&a, a.info);
	OK(fi_connect(a.ep, &to, NULL, 0));
	next_event(&b, FI_SHUTDOWN, "");
	CHECK(readable(&b.eq->fid, patience));
	close_node(&b);
	GIVES(fi_eq_sread(a.eq, &kind, text, sizeof text, patience, 0), -FI_EAVAIL);
	close_node(&a);
}

// Objects are closed in a seeded order, with operations outstanding. One that others still need says so.
static void check_closing(void)
{
	for (unsigned seed = 1; seed <= 12; seed++) {
		char *buf = calloc(1, image_size);
		a.type = seed % 2 ? FI_EP_RDM : FI_EP_MSG;
		a.counts = b.counts = true;
		pair();
		if (seed != 3) // a peer that closes before it was reached is waited for
			settle();
		struct fid_mr *mr = expose(&b, buf, image_size, REMOTE);
		OK(fi_trecv(b.ep, buf, 8, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
		post_many(buf, 100, 1);
		OK(fi_recv(b.ep, buf, 8, NULL, FI_ADDR_UNSPEC, NULL));
		OK(fi_inject(a.ep, "x", 1, a.peer));
		OK(fi_write(a.ep, buf, image_size, NULL, a.peer, WORD_AT(buf), fi_mr_key(mr), NULL));
		if (seed <= 2)
			OK(fi_tsend(a.ep, buf, image_size, NULL, a.peer, 2, NULL)); // which nothing receives
		struct fid *all[24] = {&mr->fid};
		unsigned n = 1, busy = 0, random = seed;
		for (struct node *o = &a; o; o = o == &a ? &b : NULL) {
			void *own[] = {o->ep, o->tx, o->rx, o->local, o->written, o->read, o->av, o->eq, o->domain, o->fabric, o->pep};
			for (size_t i = 0; i < 11 && own[i]; i++)
				all[n++] = own[i];
			fi_freeinfo(o->info);
		}
		while (n > 0) {
			unsigned i = ((random = random * 1103515245 + 12345) >> 16) % n;
			int err = fi_close(all[i]);
			CHECK(err == 0 || (err == -FI_EBUSY && ++busy < 10000));
			if (!err)
				all[i] = all[--n];
		}
		CHECK(busy > 0);
		free(buf);
		a = b = (struct node){0};
	}
}

// A counter counts from when it is bound, though the peer has used the key before.
static void check_late_counter(void)
{
	static uint64_t word;
	pair();
	struct fid_mr *mr = expose(&b, &word, 8, REMOTE);
	for (int i = 0; i < 4; i++) {
		OK(fi_write(a.ep, "12345678", 8, NULL, a.peer, WORD_AT(&word), fi_mr_key(mr), NULL));
		next(a.tx);
		settle();
		if (i == 0)
			OK(fi_mr_bind(mr, &b.written->fid, FI_REMOTE_WRITE));
	}
	GIVES(fi_cntr_read(b.written), 3);
	OK(fi_close(&mr->fid));
	unpair();
}

// A server may start a little after its client.
static void check_late_server(void)
{
	char in[5];
	pair();
	struct sockaddr_in name = name_of(&b);
	OK(fi_close(&b.ep->fid));
	tsend(&a, 1, "early");
	GIVES(fi_cq_sread(a.tx, &(struct fi_cq_tagged_entry){0}, 1, NULL, 300), -FI_EAGAIN);
	memcpy(b.info->src_addr, &name, sizeof name);
	open_endpoint(&b, b.info);
	OK(fi_trecv(b.ep, in, sizeof in, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
	GIVES(next(b.rx).len, 5);
	unpair();
}

// Sends of far more than the peer buffers do not hold up the one that it is waiting for.
static void flood(void)
{
	enum { count = 1200, size = 2000 };
	unsigned char *out = patterned(count + size, 5), in[size];
	for (int i = 0; i < count; i++)
		OK(fi_tsend(a.ep, out + i, size, NULL, a.peer, 1, NULL));
	settle();
	for (int i = 0; i < count; i++) {
		OK(fi_trecv(b.ep, in, size, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
		CHECK(next(b.rx).len == size && memcmp(in, out + i, size) == 0);
	}
	for (int i = 0; i < count; i++)
		next(a.tx);
	free(out);
}

// Injects that fill nearly all of it are there whole when their sender has gone.
static void flood_and_go(void)
{
	enum { injects = 440, size = 2000 };
	unsigned char *out = patterned(injects + size, 5), in[size];
	for (int i = 0; i < injects; i++)
		OK(fi_tinject(a.ep, out + i, size, a.peer, 1));
	OK(fi_close(&a.ep->fid));
	a.ep = NULL;
	for (int i = 0; i < injects; i++) {
		OK(fi_trecv(b.ep, in, size, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
		CHECK(next(b.rx).len == size && memcmp(in, out + i, size) == 0);
	}
	free(out);
}

static void check_flood(void)
{
	static char setting[] = "FI_WEFT_MAX_BUFFERED=1048576";
	putenv(setting);
	both_types(flood);
	both_types(flood_and_go);
}

static void check_unsupported(void)
{
	void *made;
	pair();
	GIVES(fi_scalable_ep(a.domain, a.info, (void *)&made, NULL), -FI_ENOSYS);
	GIVES(fi_srx_context(a.domain, a.info->rx_attr, (void *)&made, NULL), -FI_ENOSYS);
	GIVES(fi_poll_open(a.domain, &(struct fi_poll_attr){0}, (void *)&made), -FI_ENOSYS);
	GIVES(fi_wait_open(a.fabric, &(struct fi_wait_attr){0}, (void *)&made), -FI_ENOSYS);
	GIVES(fi_cq_open(a.domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_MUTEX_COND}, (void *)&made, NULL), -FI_ENOSYS);
	GIVES(fi_av_open(a.domain, &(struct fi_av_attr){.name = "shared"}, (void *)&made, NULL), -FI_ENOSYS);
	GIVES(fi_av_bind(a.av, &a.eq->fid, 0), -FI_ENOSYS);
	GIVES(fi_tx_context(a.ep, 0, NULL, (void *)&made, NULL), -FI_ENOSYS);
	GIVES(fi_ep_alias(a.ep, (void *)&made, FI_TRANSMIT), -FI_ENOSYS);
	GIVES(fi_open_ops(&a.ep->fid, "x", 0, &made, NULL), -FI_ENOSYS);
	GIVES(fi_join(a.ep, NULL, 0, (void *)&made, NULL), -FI_ENOSYS);
	GIVES(fi_connect(a.ep, NULL, NULL, 0), -FI_ENOSYS);
	GIVES(fi_shutdown(a.ep, 0), -FI_ENOSYS);
	GIVES(fi_listen((void *)a.ep), -FI_ENOSYS);
	GIVES(fi_sendmsg(a.ep, &(struct fi_msg){.addr = a.peer}, FI_TRIGGER), -FI_ENOSYS);
	GIVES(fi_sendmsg(a.ep, &(struct fi_msg){.addr = a.peer, .iov_count = 1000}, 0), -FI_EINVAL);
	GIVES(fi_send(a.ep, NULL, 8, NULL, a.peer, NULL), -FI_EINVAL);
	GIVES(fi_mr_reg(a.domain, NULL, SIZE_MAX, REMOTE, 0, 0, 0, (void *)&made, NULL), -FI_EINVAL);
	GIVES(fi_ep_bind(a.ep, &a.tx->fid, FI_TRANSMIT), -FI_EOPBADSTATE);
	unpair();
}

// The log is to name each of these hints.
static void check_hints(void)
{
	for (int i = 0; i < 8; i++) {
		struct fi_info *hints = hints_for(&a), *info;
		hints->caps |= i == 0 ? FI_HMEM : 0;
		hints->ep_attr->type = i == 1 ? FI_EP_DGRAM : FI_EP_RDM;
		hints->tx_attr->inject_size = i == 2 ? 1 << 20 : 0;
		hints->domain_attr->cq_data_size = i == 3 ? 16 : 0;
		hints->addr_format = i == 4 ? FI_SOCKADDR_IB : FI_SOCKADDR_IN;
		hints->domain_attr->name = i == 5 ? strdup("mlx5_0") : NULL;
		hints->domain_attr->threading = FI_THREAD_DOMAIN;
		GIVES(fi_getinfo(FI_VERSION(1, 17), i == 6 ? "203.0.113.1" : "127.0.0.1", NULL, FI_SOURCE, hints, &info), i < 7 ? -FI_ENODATA : 0);
		if (i == 7) {
			CHECK(info->domain_attr->threading == FI_THREAD_DOMAIN && !info->mode && !(info->domain_attr->mr_mode & FI_MR_LOCAL));
			CHECK(strstr(fi_tostr(info, FI_TYPE_INFO), "FI_EP_RDM") && strcmp(info->fabric_attr->prov_name, "weft") == 0);
			fi_freeinfo(info);
		}
		fi_freeinfo(hints);
	}
}

#ifndef _WIN32
#include "processes.h"
#endif

#define NAMED(name) {#name, check_##name}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} checks[] = {
		NAMED(messages), NAMED(matching), NAMED(peeking),      NAMED(multi_receive), NAMED(access),	NAMED(atomics), NAMED(bad_access),  NAMED(sources),
		NAMED(formats),	 NAMED(keys),	  NAMED(strict_order), NAMED(waiting),	     NAMED(connecting), NAMED(closing), NAMED(unsupported), NAMED(hints),
		NAMED(late_counter), NAMED(late_server), NAMED(flood),
#ifndef _WIN32
		NAMED(unused),	 NAMED(fork),	  NAMED(killed),       NAMED(delivery),	     NAMED(early),	NAMED(exit),	NAMED(threads),	    NAMED(signals),
		NAMED(interrupted), NAMED(undisturbed), NAMED(own_fault), NAMED(many_receives), NAMED(many_sends), NAMED(computing),
#endif
	};
	bool found = argc == 1;
	for (size_t i = 0; i < sizeof checks / sizeof *checks; i++)
		if (argc == 1)
			puts(checks[i].name);
		else if (strcmp(argv[1], checks[i].name) == 0)
			checks[i].run(), found = true;
	return !found;
}
