// What the stand-in's files share. One lock guards all of it. A method holds that
// lock throughout, and the other threads drop it only to wait or to use a socket.
#pragma once
#include "nd.h"
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT __declspec(dllexport)
#define COUNT(a) (sizeof(a) / sizeof *(a))

enum { MAX_SGE = 16, MAX_READS = 128, MAX_DATA = 508, MAX_ADDRESSES = 16 };

typedef union {
	SOCKADDR any;
	SOCKADDR_IN v4;
	SOCKADDR_IN6 v6;
} address;

// audit.c

typedef enum {
	V_ARGUMENT, V_FLAGS, V_LIMIT, V_INLINE, V_EMPTY, V_UNREGISTERED, V_RIGHTS, V_REMOTE_ACCESS, V_NO_RECEIVE,
	V_SHORT_RECEIVE, V_OVERRUN, V_ORDER, V_OVERLAPPED, V_RELEASED, V_LEAK, V_WIRE, V_KINDS
} violation;

typedef enum { FACTORY, PROVIDER, ADAPTER, CQ, REGION, WINDOW, QP, CONNECTOR, LISTENER, REGISTRATION, REQUEST, OPEN_FILE, KINDS } kind;

extern const char *const violation_names[V_KINDS], *const kind_names[KINDS];
extern int live[KINDS];

// violate records a violation and returns s.
status violate(violation, status s, const char *format, ...) __attribute__((format(gnu_printf, 3, 4)));

// settings.c

enum { ENTRY_BOTH, ENTRY_DIRECT, ENTRY_FACTORY };
enum { FINISH_SEED, FINISH_NOW, FINISH_LATER, FINISH_TWICE };
enum { FLUSH_SEED, FLUSH_ALWAYS, FLUSH_NEVER };
enum { PAD_GARBAGE, PAD_ZERO, PAD_NONE };

extern struct settings {
	nd_info info;
	uint32_t seed, entry, iwarp, acks, finish, flush, pad, crc, swap, onekey, windows, delay, mtu, remove_after;
	uint64_t pinned;
	bool allowed[V_KINDS];
	address addresses[MAX_ADDRESSES];
	uint32_t n_addresses;
	struct fault {
		char call[32];
		status status;
		uint32_t nth, calls;
	} faults[8];
	uint32_t n_faults;
} settings;

bool start(void);              // reads the environment, once; false if it is wrong
uint32_t draw(void);           // the next seeded number
status fault(const char *call); // the status injected for this call, or 0

// object.c

typedef struct file file;

// An object is never freed, so that a use after its Release can be told.
struct object {
	const void *slots;
	const struct class *class;
	object *next; // among the live objects
	object **link;
	adapter *adapter;
	file *file;
	int refs;
};

struct class {
	kind kind;
	GUID iid;
	const void *slots;
	size_t size;
	bool overlapped;
	void (*cancel)(object *);  // its waiting requests are about to be cancelled
	void (*destroy)(object *); // the last reference has gone
	void (*remove)(object *);  // its device has gone
};

struct adapter {
	object o;
	nd_info info;
	bool removed;
	uint64_t pinned;
};

extern SRWLOCK big_lock;
static inline void lock(void) { AcquireSRWLockExclusive(&big_lock); }
static inline void unlock(void) { ReleaseSRWLockExclusive(&big_lock); }
static inline void unlock_scope(status *unused) { (void)unused, unlock(); }
static inline wide widen(uint32_t v) { return 0xBADC0DE500000000u | v; }

// METHOD begins a method: it locks until the return, and refuses a released object.
// WORKING_METHOD, for all but cleaning up, also fails for a removed device or an injected fault.
#define GUARD(check) \
	lock(); \
	__attribute__((cleanup(unlock_scope))) status refusal = (check); \
	if (refusal) return widen(refusal)
#define METHOD(self) GUARD(check_live((object *)(self), __func__))
#define WORKING_METHOD(self) GUARD(check_working((object *)(self), __func__))
// OVERLAPPED_METHOD is WORKING_METHOD with an OVERLAPPED, whose injected fault may come later.
#define OVERLAPPED_METHOD(self, ov) GUARD(check_overlapped((object *)(self), ov, __func__))
#define TRY(call) \
	do { \
		status failure = (call); \
		if (failure) return widen(failure); \
	} while (0)

status check_live(object *, const char *call);
status check_working(object *, const char *call);
status check_argument(object *self, void *argument, kind, const char *call);
status create(const struct class *, adapter *, const GUID *, HANDLE file, void **out);
void *allocate(size_t);
void spawn(LPTHREAD_START_ROUTINE, void *);
void remove_device(adapter *); // NULL: all that are open
wide QueryInterface(object *, const GUID *, void **), AddRef(object *), Release(object *), Unsupported(object *);
#define UNKNOWN_METHODS QueryInterface, AddRef, Release

// overlapped.c

typedef enum { R_OTHER, R_NOTIFY, R_CONNECT, R_ACCEPT, R_ARRIVAL, R_WATCH, R_DISCONNECT, R_ANY } purpose;

// An effect runs when the caller learns a request's result, and no sooner.
typedef void effect(object *subject, status);

status check_overlapped(object *, OVERLAPPED *, const char *call);
status check_idle(OVERLAPPED *, const char *call);
status finish_by_seed(object *, OVERLAPPED *, status, effect *, object *subject);
status pend(object *, OVERLAPPED *, purpose, effect *, object *subject);
object *first_waiting(object *, purpose);                    // the oldest one's subject
bool finish(object *, purpose, object *subject, status);     // subject NULL: any
void disown_requests(object *);
status file_create(HANDLE *);
file *file_hold(HANDLE);
void file_drop(file *);
int files_open(void);
wide CancelOverlappedRequests(object *), TakeOverlappedResult(object *, OVERLAPPED *, BOOL);
#define OVERLAPPED_METHODS UNKNOWN_METHODS, CancelOverlappedRequests, TakeOverlappedResult

// address.c

void find_addresses(void);
uint32_t address_size(const address *);
status address_take(address *, const SOCKADDR *, uint32_t size, const char *call);
status address_give(const address *, SOCKADDR *, uint32_t *size);
bool address_is_ours(const address *);
void address_resolve_loopback(address *to, const address *from);
status bind_socket(address *, bool wildcard_ok, SOCKET *);
wide QueryAddressList(object *, SOCKET_ADDRESS_LIST *, uint32_t *);

// key.c

typedef enum { GRANTED, BAD_KEY, BAD_RANGE, BAD_RIGHTS } verdict;

// What the key of a region or a window allows, while it is open.
typedef struct {
	adapter *adapter;
	qp *only; // a window's: it serves that queue pair's peer and nobody else
	uint64_t base, size;
	uint32_t rights, key;
	bool open;
} grant;

extern const char *const verdict_names[];
uint32_t key_of_local(uint32_t token), key_of_remote(uint32_t token);
bool keys_left(void);
void grant_add(grant *), grant_remove(grant *);
verdict grant_covers(const grant *, uint64_t at, uint64_t n, uint32_t rights);
verdict check_access(qp *, uint32_t key, uint64_t at, uint64_t n, uint32_t rights);

// region.c

// region_hold counts a window on a range, if it may be granted.
verdict region_hold(region *, uint64_t at, uint64_t n, uint32_t rights);
void region_drop(region *);
wide CreateMemoryRegion(adapter *, const GUID *, HANDLE, void **);

// cq.c

// cq_add queues a result. Polling it sets *retired to upto, which frees queue slots.
void cq_add(cq *, nd_result, bool solicited, uint64_t *retired, uint64_t upto);
wide CreateCompletionQueue(adapter *, const GUID *, HANDLE, uint32_t, uint16_t, uint64_t, void **);

// qp.c

typedef struct stream stream;

typedef struct {
	void *context;
	uint32_t type, flags, length, n_sge, key, msn;
	uint64_t address;
	status doom; // how it will fail when its turn comes
	nd_sge sge[MAX_SGE];
	uint8_t *copy;  // inline data
	window *window; // of a Bind or an Invalidate
} work;

// The counters only grow: retired <= done <= posted.
typedef struct {
	cq *cq;
	work *ring;
	uint32_t depth, max_sge;
	uint64_t posted, done, retired;
} queue;

struct qp {
	object o;
	void *context;
	queue sq, rq;
	uint32_t inline_size;
	connector *connector;
	stream *stream;
	bool connected;    // its owner has been told so
	bool must_hear;    // iWARP's passive side, before its first message
	bool may_read;
	bool peer_gone, failed, disconnected;
};

static inline work *work_at(queue *q, uint64_t i) { return &q->ring[i % q->depth]; }
void qp_complete(qp *, queue *, status, uint32_t bytes, bool solicited);
void qp_fail(qp *);                            // flushes it, for good
void qp_fail_at(qp *, uint64_t culprit, status); // one real error first
void qp_peer_gone(qp *);
void qp_fail_users(cq *);
bool work_copy(qp *, work *, uint32_t offset, uint8_t *p, uint32_t n);
object *live_objects(void);
wide CreateQueuePair(adapter *, const GUID *, cq *, cq *, void *, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, void **);

// window.c

status window_bind(qp *, work *, region *, uint64_t at, uint64_t n);
void window_invalidate(qp *, work *);
status window_execute(work *); // its turn has come
wide CreateMemoryWindow(adapter *, const GUID *, void **);

// stream.c, mpa.c, transmit.c and receive.c

typedef enum {
	DIALING,       // TCP is connecting
	AWAIT_REPLY,   // active
	AWAIT_REQUEST, // passive
	DECIDING,      // until Accept, CompleteConnect or Reject
	AWAIT_READY,   // passive, until the peer's first frame
	OPEN,
	CLOSING,       // the last bytes are leaving
	CLOSED
} phase;

enum { BUFFER_SIZE = 512 << 10, MAX_PAYLOAD = 32 << 10, TAGGED_SIZE = 14, UNTAGGED_SIZE = 18, READ_SIZE = 28 };
enum { RDMAP_WRITE, RDMAP_READ, RDMAP_RESPONSE, RDMAP_SEND, RDMAP_SOLICITED = 5, RDMAP_TERMINATE = 7 };
enum { DDP_TAGGED = 0x80, DDP_LAST = 0x40 };

typedef struct {
	uint32_t sink_key, key, length;
	uint64_t sink, source;
} read_request;

// A stream is one TCP connection and the thread that serves it. It is freed once
// that thread has ended and no connector or listener holds it.
struct stream {
	int refs;
	SOCKET socket;
	HANDLE wake;
	bool asleep, active;
	phase phase;
	uint64_t deadline; // of this phase, in ticks; 0 for none
	address local, peer;
	listener *listener;
	stream *next; // in the listener's list
	connector *connector;
	qp *qp;

	// What MPA agreed. Until Accept, the read limits are the peer's offer.
	bool crc, enhanced, peer_to_peer, has_data;
	uint8_t revision;
	uint16_t ready_kind;
	uint32_t reads_in, reads_out, n_data;
	uint8_t data[MAX_DATA + 4];

	uint8_t *out, *in;
	uint32_t out_start, out_end, in_end;

	// Sending. These count the send queue's requests: put in out, taken by TCP,
	// wanting a result, followed by a read request, and known to have arrived.
	uint64_t framed, sent, signalled, asked, acked;
	uint32_t offset; // in the message being framed
	bool responding; // that message is a read response
	bool acks;       // results wait for the peer, as on RoCE
	uint32_t send_msn, read_msn, nudges;
	uint64_t opened, quiet_until;
	struct issued {
		read_request r;
		uint64_t upto; // the value of acked once it is answered
		bool ack;
	} issued[MAX_READS];
	uint32_t issued_head, n_issued;

	// Receiving.
	bool heard;
	uint32_t peer_send_msn, peer_read_msn, received, read_so_far;
	read_request owed[MAX_READS];
	uint32_t owed_head, n_owed;
};

stream *stream_start(SOCKET, phase);
void stream_wake(stream *), stream_open(stream *), stream_close(stream *), stream_drop(stream *);
void stream_end(stream *, status why);
void mpa_send(stream *, bool reject, const void *data, uint32_t n);
uint32_t mpa_receive(stream *, const uint8_t *, uint32_t n);
uint32_t crc32c(const uint8_t *, uint32_t n);
void transmit(stream *), send_empty_write(stream *), complete_sends(stream *);
void terminate(stream *, uint16_t cause, const uint8_t *segment, uint32_t n);
uint16_t refuse_access(verdict, bool read, uint32_t key, uint64_t at, uint32_t n);
uint32_t receive_frame(stream *, const uint8_t *, uint32_t n);

static inline uint64_t get_be(const uint8_t *p, int n) {
	uint64_t v = 0;
	while (n--) v = v << 8 | *p++;
	return v;
}

static inline void put_be(uint8_t *p, int n, uint64_t v) {
	for (; n--; v >>= 8) p[n] = (uint8_t)v;
}

// connector.c and listener.c

status connector_reserve(connector *);
void connector_attach(connector *, stream *);
effect connector_arrived;
void connector_ended(connector *, status why), connector_closed(connector *, bool orderly);
void listener_offer(listener *, stream *), listener_forget(listener *, stream *);
wide CreateConnector(adapter *, const GUID *, HANDLE, void **), CreateListener(adapter *, const GUID *, HANDLE, void **);
