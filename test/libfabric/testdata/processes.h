// The checks that need Linux's processes, threads and signals, or much memory.
#include <dirent.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>

struct card {
	struct sockaddr_in name;
	uint64_t address, key;
};

// spawn runs b in a child, which is forked before any fabric is open, and opens a.
static pid_t spawn(void (*run)(void), struct card *card)
{
	static uint64_t word;
	int up[2], down[2];
	struct sockaddr_in parent;
	CHECK(pipe(up) == 0 && pipe(down) == 0);
	fi_freeinfo(hints_for(&a));
	pid_t child = fork();
	if (child == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		open_node(&b);
		struct card mine = {name_of(&b), WORD_AT(&word), fi_mr_key(expose(&b, &word, 8, REMOTE))};
		CHECK(write(up[1], &mine, sizeof mine) == sizeof mine && read(down[0], &parent, sizeof parent) == sizeof parent);
		b.peer = insert(&b, parent);
		run();
		exit(0);
	}
	open_node(&a);
	parent = name_of(&a);
	CHECK(read(up[0], card, sizeof *card) == sizeof *card && write(down[1], &parent, sizeof parent) == sizeof parent);
	a.peer = insert(&a, card->name);
	return child;
}

static void succeeds(pid_t child)
{
	int status;
	CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void compute(void)
{
	for (;;)
		pause();
}

// stop connects to a child, and then freezes it.
static void stop(pid_t child, const struct card *card)
{
	uint64_t word;
	OK(fi_read(a.ep, &word, 8, NULL, a.peer, card->address, card->key, NULL));
	next(a.tx);
	CHECK(kill(child, SIGSTOP) == 0 && waitpid(child, NULL, WUNTRACED) == child);
}

static int threads(void)
{
	int n = 0;
	DIR *dir = opendir("/proc/self/task");
	for (struct dirent *e; (e = readdir(dir));)
		n += e->d_name[0] != '.';
	closedir(dir);
	return n;
}

static void check_unused(void)
{
	struct fi_info *hints = hints_for(&a), *info;
	struct sigaction action;
	OK(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", NULL, FI_SOURCE, hints, &info));
	GIVES(threads(), 1);
	CHECK(sigaction(SIGURG, NULL, &action) == 0 && action.sa_handler == SIG_DFL);
	CHECK(sigaction(SIGPIPE, NULL, &action) == 0 && (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN));
	fi_freeinfo(info), fi_freeinfo(hints);
	open_node(&a);
	CHECK(threads() > 1);
	close_node(&a);
}

static void check_fork(void)
{
	struct fid_fabric *fabric;
	struct fi_cq_tagged_entry c;
	pair();
	settle();
	pid_t child = fork();
	if (child == 0) {
		GIVES(fi_inject(a.ep, "", 0, a.peer), -FI_EOPBADSTATE);
		GIVES(fi_cq_sread(b.rx, &c, 1, NULL, -1), -FI_EOPBADSTATE);
		GIVES(fi_close(&a.ep->fid), -FI_EOPBADSTATE);
		GIVES(fi_fabric(a.info->fabric_attr, &fabric, NULL), -FI_EOPBADSTATE);
		exit(0);
	}
	succeeds(child);
	OK(system("true"));
	settle();
	unpair();
}

static void check_killed(void)
{
	struct card card;
	uint64_t word = 0, seen = 0;
	char *image = calloc(1, image_size);
	pid_t child = spawn(compute, &card);
	stop(child, &card);
	OK(fi_send(a.ep, image, image_size, NULL, a.peer, CONTEXT(1)));
	OK(fi_sendmsg(a.ep, &(struct fi_msg){.addr = a.peer, .context = CONTEXT(2)}, FI_DELIVERY_COMPLETE));
	OK(fi_write(a.ep, &word, 8, NULL, a.peer, card.address, card.key, CONTEXT(4)));
	OK(fi_read(a.ep, &word, 8, NULL, a.peer, card.address, card.key, CONTEXT(8)));
	OK(fi_atomic(a.ep, &word, 1, NULL, a.peer, card.address, card.key, FI_UINT64, FI_SUM, CONTEXT(16)));
	OK(fi_write(a.ep, &word, 8, NULL, a.peer, card.address, card.key + 1, CONTEXT(32)));
	OK(fi_recv(a.ep, &word, 8, NULL, a.peer, CONTEXT(1)));
	OK(fi_trecv(a.ep, &word, 8, NULL, FI_ADDR_UNSPEC, 0, 0, CONTEXT(2)));
	CHECK(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
	for (int i = 0; i < 6; i++)
		seen += (uintptr_t)next_error(a.tx, FI_ECONNRESET, "peer lost").op_context;
	GIVES(seen, 63);
	CHECK(next_error(a.rx, FI_ECONNRESET, "peer lost").op_context == CONTEXT(1));
	is_quiet(a.rx); // a receive from anyone goes on
	close_node(&a);
	free(image);
}

// FI_DELIVERY_COMPLETE waits for the peer, and not for its program.
static void check_delivery(void)
{
	struct card card;
	pid_t child = spawn(compute, &card);
	stop(child, &card);
	OK(fi_sendmsg(a.ep, &(struct fi_msg){.addr = a.peer, .context = CONTEXT(1)}, FI_DELIVERY_COMPLETE));
	OK(fi_sendmsg(a.ep, &(struct fi_msg){.addr = a.peer, .context = CONTEXT(2)}, FI_INJECT_COMPLETE));
	OK(fi_sendmsg(a.ep, &(struct fi_msg){.addr = a.peer, .context = CONTEXT(3)}, FI_MATCH_COMPLETE));
	CHECK(next(a.tx).op_context == CONTEXT(2));
	is_quiet(a.tx);
	OK(kill(child, SIGCONT));
	CHECK(next(a.tx).op_context == CONTEXT(1));
	is_quiet(a.tx);
	close_node(&a);
	CHECK(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
}

static uint64_t early_count;

static void send_early(void)
{
	for (uint64_t i = 0; i < early_count; i++)
		for (ssize_t err; (err = fi_tinject(b.ep, &i, 8, b.peer, i));)
			GIVES(err, -FI_EAGAIN);
	OK(fi_recv(b.ep, NULL, 0, NULL, b.peer, NULL));
	next(b.rx);
}

// Computes while so many messages come, and then receives them last first.
static void receive_early(uint64_t count)
{
	struct card card;
	early_count = count;
	pid_t child = spawn(send_early, &card);
	sleep(3);
	for (uint64_t i = early_count, in; i-- > 0;) {
		OK(fi_trecv(a.ep, &in, 8, NULL, a.peer, i, 0, NULL));
		next(a.rx);
		GIVES(in, i);
	}
	OK(fi_inject(a.ep, "", 0, a.peer));
	succeeds(child);
	close_node(&a);
}

// The first receive indexes them all, which on a busy machine takes seconds: so the timeout is the usual one.
static void check_early(void)
{
	receive_early(200000);
}

// A rank may compute for longer than its peer's timeout.
static void check_computing(void)
{
	setenv("FI_WEFT_PEER_TIMEOUT", "2", 1);
	receive_early(1000);
}

static void send_and_exit(void)
{
	for (uint64_t i = 0; i < 1000; i++)
		OK(fi_inject(b.ep, &i, 8, b.peer));
}

// What a program has injected arrives though it exits at once, with no connection yet and closing nothing.
static void check_exit(void)
{
	struct card card;
	succeeds(spawn(send_and_exit, &card));
	for (uint64_t i = 0, in; i < 1000; i++) {
		OK(fi_recv(a.ep, &in, 8, NULL, FI_ADDR_UNSPEC, NULL));
		next(a.rx);
		GIVES(in, i);
	}
	close_node(&a);
}

enum { thread_count = 4, rounds = 2000 };
static _Atomic uint64_t total;

static void *exchange(void *number)
{
	static uint64_t words[thread_count][rounds];
	for (uint64_t i = 0, t = (uintptr_t)number; i < rounds; i++) {
		OK(fi_trecv(b.ep, &words[t][i], 8, NULL, b.peer, t, 0, &words[t][i]));
		OK(fi_tinject(a.ep, &i, 8, a.peer, t));
		total += *(uint64_t *)next(b.rx).op_context;
	}
	return NULL;
}

static void check_threads(void)
{
	pthread_t all[thread_count];
	b.counts = true;
	pair();
	for (int i = 0; i < thread_count; i++)
		OK(pthread_create(&all[i], NULL, exchange, CONTEXT(i)));
	OK(fi_cntr_wait(b.local, thread_count * rounds, patience));
	for (int i = 0; i < thread_count; i++)
		OK(pthread_join(all[i], NULL));
	GIVES(total, thread_count * rounds * (rounds - 1) / 2);
	unpair();
}

static volatile sig_atomic_t ticks;

static void tick(int unused)
{
	volatile char deep[12 << 10];
	for (size_t i = 0; i < sizeof deep; i++)
		deep[i] = 0;
	ticks++;
}

// A handler that the program has installed in the usual way may run in the midst of a call.
static void check_signals(void)
{
	fi_freeinfo(hints_for(&a));
	open_domain(&a);
	signal(SIGALRM, tick);
	close_node(&a);
	pair();
	OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL));
	while (ticks < 400) {
		OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
		OK(fi_inject(a.ep, "", 0, a.peer));
		for (ssize_t n; (n = fi_cq_sread(b.rx, &(struct fi_cq_tagged_entry){0}, 1, NULL, -1)) != 1;)
			GIVES(n, -FI_EAGAIN);
	}
	OK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
	unpair();
}

static _Atomic int woken;

static void *wait_for_nothing(void *events)
{
	struct fi_cq_tagged_entry c;
	GIVES(events ? fi_eq_sread(events, &(uint32_t){0}, &c, sizeof c, -1, 0) : fi_cq_sread(b.rx, &c, 1, NULL, -1), -FI_EAGAIN);
	woken++;
	return NULL;
}

// A wait with no timeout ends at a signal. And fi_cq_signal ends every thread's.
static void check_interrupted(void)
{
	pthread_t all[thread_count];
	signal(SIGUSR1, tick);
	pair();
	for (int i = 0; i < 2; i++) {
		OK(pthread_create(all, NULL, wait_for_nothing, i ? b.eq : NULL));
		for (; woken == i; usleep(10000))
			pthread_kill(all[0], SIGUSR1);
		OK(pthread_join(all[0], NULL));
	}
	for (int tries = 0, at_once = 0; at_once < thread_count; tries++) { // a thread may be slow to begin waiting
		CHECK(tries < 10);
		woken = 0;
		for (int i = 0; i < thread_count; i++)
			OK(pthread_create(&all[i], NULL, wait_for_nothing, NULL));
		usleep(200000);
		OK(fi_cq_signal(b.rx));
		usleep(200000);
		for (at_once = woken; woken < thread_count; usleep(1000))
			OK(fi_cq_signal(b.rx));
		for (int i = 0; i < thread_count; i++)
			OK(pthread_join(all[i], NULL));
		is_quiet(b.rx);
	}
	unpair();
}

static void *call_and_doze(void *unused)
{
	GIVES(fi_cq_read(b.rx, &(struct fi_cq_tagged_entry){0}, 1), -FI_EAGAIN);
	for (int i = 0; i < 20; i++)
		OK(usleep(10000));
	woken++;
	return NULL;
}

// Go sends SIGURG to a thread that it finds in weft. One that comes late must not interrupt the program's next call.
static void check_undisturbed(void)
{
	pthread_t thread;
	pair();
	OK(pthread_create(&thread, NULL, call_and_doze, NULL));
	for (; !woken; usleep(1000))
		pthread_kill(thread, SIGURG);
	OK(pthread_join(thread, NULL));
	unpair();
}

// A program's handler for faults stays in place, so that it can trace the stack.
static void check_own_fault(void)
{
	struct sigaction action;
	signal(SIGSEGV, tick);
	open_node(&a);
	CHECK(sigaction(SIGSEGV, NULL, &action) == 0 && action.sa_handler == tick);
	close_node(&a);
}

// The receive beyond the limit is refused by its call, though that is one which is put off while short messages come.
static void check_many_receives(void)
{
	enum { limit = 1 << 19 };
	static char in[8];
	int posted = 0;
	pair();
	for (ssize_t err = 0; !err; posted += !err) {
		if (posted % 50000 == 0 || (posted > limit - 100 && posted < limit))
			settle();
		CHECK(!(err = fi_recv(b.ep, in, sizeof in, NULL, FI_ADDR_UNSPEC, NULL)) || err == -FI_EAGAIN);
		CHECK(posted <= limit);
	}
	GIVES(posted, limit);
	is_quiet(b.rx);
	unpair();
}

// One buffer takes more waiting sends than a peer may otherwise leave answers unread.
static void check_many_sends(void)
{
	enum { count = 150000, size = 40 };
	static char in[count * size], out[size];
	setenv("FI_WEFT_MAX_BUFFERED", "41943040", 1);
	pair();
	for (int i = 0; i < count; i++)
		OK(fi_sendmsg(a.ep, &(struct fi_msg){&(struct iovec){out, size}, NULL, 1, a.peer, NULL, 0}, FI_MATCH_COMPLETE));
	settle();
	post_many(in, sizeof in, 1);
	for (int i = 0; i < count; i++)
		next(a.tx), next(b.rx);
	unpair();
}
