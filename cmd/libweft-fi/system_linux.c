//go:build libfabric

// Living in a C program on Linux. libfabric loads every provider that it finds, so Go's runtime is
// kept from starting until a fabric is opened: until then there is no thread, heap or signal handler.
#include <errno.h>
#include <ifaddrs.h>
#include <limits.h>
#include <linux/futex.h>
#include <net/if.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "_cgo_export.h"

static enum { unstarted, started, forked } state;
static struct sigaction before[NSIG], gos[NSIG]; // the handlers before Go's were installed, and after
static void *(*runtime_main)(void *), *runtime_argument;

static void note_handlers(struct sigaction *all)
{
	for (int s = 1; s < NSIG; s++)
		sigaction(s, NULL, &all[s]);
}

// This runs before Go's own constructor, which has no priority.
__attribute__((constructor(101))) static void before_go(void)
{
	note_handlers(before);
}

// Go's constructor installs its handlers, and then calls this to start the runtime on a thread.
// The linker's --wrap sends that call here.
void __wrap_x_cgo_sys_thread_create(void *(*run)(void *), void *argument)
{
	runtime_main = run;
	runtime_argument = argument;
	note_handlers(gos);
	for (int s = 1; s < NSIG; s++)
		if (gos[s].sa_handler != before[s].sa_handler || gos[s].sa_flags != before[s].sa_flags)
			sigaction(s, &before[s], NULL);
}

// weft_mind_signals keeps the program's handlers off Go's small stacks.
void weft_mind_signals(void)
{
	struct sigaction now;
	for (int s = 1; s < NSIG; s++)
		if (sigaction(s, NULL, &now) == 0 && now.sa_handler != SIG_DFL && now.sa_handler != SIG_IGN && !(now.sa_flags & SA_ONSTACK)) {
			now.sa_flags |= SA_ONSTACK;
			sigaction(s, &now, NULL);
		}
}

// spawn starts a thread that takes none of the program's signals.
static int spawn(pthread_t *thread, void *(*run)(void *), void *argument)
{
	sigset_t all, old;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	int err = pthread_create(thread, NULL, run, argument);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	return err;
}

static void in_child(void)
{
	state = forked;
	weft_disable_tables();
}

static void start_once(void)
{
	struct sigaction now;
	pthread_t thread;
	// Go passes on only to the handlers that it has seen. One for faults is left alone: it could not trace the stack back through Go's.
	// So is SIGURG. Go's can reach a thread that is back in the program, and if handled would fail its call with EINTR.
	// Unhandled it is dropped, and a goroutine stops at its next function call instead.
	for (int s = 1; s < NSIG; s++)
		if (s != SIGURG && gos[s].sa_handler != before[s].sa_handler && sigaction(s, NULL, &now) == 0 && now.sa_handler == before[s].sa_handler &&
		    (now.sa_handler == SIG_DFL || (s != SIGSEGV && s != SIGBUS && s != SIGFPE)))
			sigaction(s, &gos[s], NULL);
	weft_mind_signals();
	if (pthread_atfork(NULL, NULL, in_child) == 0 && (!runtime_main || (spawn(&thread, runtime_main, runtime_argument) == 0 && pthread_detach(thread) == 0)))
		state = started;
}

int weft_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, start_once);
	if (state == unstarted)
		weft_log(FI_LOG_WARN, "weft cannot start a thread: raise the limit on processes or memory");
	return state == started ? 0 : state == forked ? weft_forked() : -FI_ENOMEM;
}

static void *finish(void *unused)
{
	weftFinish();
	return NULL;
}

// weft_stop delivers what a program has sent before it exits. That is left to another thread, since
// exit may have been called by a signal handler that interrupted weft.
void weft_stop(void)
{
	pthread_t thread;
	struct timespec limit = {.tv_sec = time(NULL) + WEFT_EXIT_SECONDS};
	if (state == started && spawn(&thread, finish, NULL) == 0)
		pthread_timedjoin_np(thread, NULL, &limit);
}

const char *weft_getenv(const char *name)
{
	return getenv(name);
}

int weft_list_interfaces(struct weft_interface *list)
{
	struct ifaddrs *all;
	int n = 0;
	if (getifaddrs(&all) != 0)
		return 0;
	for (const struct ifaddrs *i = all; i && n < WEFT_MAX_INTERFACES; i = i->ifa_next)
		if (i->ifa_addr && (i->ifa_addr->sa_family == AF_INET || i->ifa_addr->sa_family == AF_INET6) && (i->ifa_flags & IFF_RUNNING) &&
		    weft_address_read(&list[n].address, i->ifa_addr, sizeof list->address))
			snprintf(list[n++].name, sizeof list->name, "%s", i->ifa_name);
	freeifaddrs(all);
	return n;
}

void weft_close_socket(int fd)
{
	close(fd);
}

void *weft_alloc(size_t n)
{
	return malloc(n);
}

void weft_free(void *p)
{
	free(p);
}

bool weft_sleep(uint32_t *word, uint32_t seen, int64_t nanoseconds)
{
	struct timespec limit = {nanoseconds / 1000000000, nanoseconds % 1000000000}; // with which no handler restarts it
	return syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, seen, &limit) != 0 && errno == EINTR;
}

void weft_wake(uint32_t *word)
{
	syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

int weft_bell_open(void)
{
	return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
}

void weft_bell_ring(int fd)
{
	eventfd_write(fd, 1);
}

void weft_bell_hush(int fd)
{
	eventfd_t count;
	eventfd_read(fd, &count);
}
