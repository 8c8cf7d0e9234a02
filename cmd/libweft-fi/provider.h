// What the C and Go halves of the provider share.
#ifndef WEFT_PROVIDER_H
#define WEFT_PROVIDER_H

#ifdef _WIN32
#include <winsock2.h>
#include <ws2tcpip.h>
#else
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#endif
#include <stdbool.h>
#include <stdlib.h>

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

// The newest interface that has been checked. The headers may be as old as 1.17.
#define WEFT_API FI_VERSION(2, 6)

// Limits.
enum {
	WEFT_IOV_LIMIT = 16,
	WEFT_INJECT_SIZE = 8128,
	WEFT_TX_SIZE = 1 << 15, // for each peer; more sends than that may wait
	WEFT_RX_SIZE = 1 << 19,
	WEFT_ERR_DATA = 4096,
	WEFT_EXIT_SECONDS = 15, // for what a program has sent before it exits
};

// What some headers lack, or warn of.
enum { WEFT_MR_BASIC = 1, WEFT_MR_SCALABLE = 2, WEFT_SOCKADDR_IP = 17 };
enum { WEFT_OPT_MAX_MSG_SIZE = 12, WEFT_OPT_MAX_ATOMIC_SIZE = 15, WEFT_OPT_INJECT_MSG_SIZE, WEFT_OPT_INJECT_ATOMIC_SIZE = 19 };

// Orders that hold only if operations wait for earlier reads, or for earlier sends.
#define WEFT_AFTER_READS (FI_ORDER_RAR | FI_ORDER_WAR | FI_ORDER_SAR | FI_ORDER_RMA_RAR | FI_ORDER_RMA_WAR)
#define WEFT_AFTER_SENDS (FI_ORDER_RAS | FI_ORDER_WAS)

// A request is any call that moves data. A context may be any number, so Go must never take it for a pointer.
struct weft_request {
	uint64_t kind;  // as its completion has it, such as FI_TAGGED | FI_SEND
	uint64_t flags; // of the operation
	const struct iovec *iov;
	size_t count;
	fi_addr_t peer;
	uintptr_t context;
	uint64_t tag, ignore, data;
	const struct fi_rma_iov *remote;
	size_t remote_count;
};

// A request with this flag takes its endpoint's flags too. One with the other is an inject.
#define WEFT_DEFAULTS (1ULL << 60)
#define WEFT_SILENT (1ULL << 61)

// A call into Go costs as much as a short message does. So while a program is polling, the receives that it
// posts for short messages are left in its domain's backlog, for the next call that gets there.
enum { WEFT_BACKLOG = 64, WEFT_SHORT = 64 << 10 };
struct weft_backlog {
	int32_t locked, count;
	size_t usual; // 0 unless it is open; else the size of the last buffer that took a short message, or any other short one
	struct weft_deferred {
		struct fid_ep *ep;
		struct weft_request request;
		struct iovec iov;
	} slots[WEFT_BACKLOG];
};

// An object is what the program holds. Owner is the Go half, which is pinned.
struct weft_object {
	union {
		struct fid fid;
		struct fid_fabric fabric;
		struct fid_domain domain;
		struct fid_av av;
		struct fid_mr mr;
		struct fid_eq eq;
		struct fid_cq cq;
		struct fid_cntr cntr;
		struct fid_ep ep;
		struct fid_pep pep;
		struct fid_stx stx;
	};
	void *owner;
	struct weft_backlog *backlog; // of an endpoint that has been enabled
	// A domain's mode is settled by the first fi_info that has FI_RMA or FI_ATOMIC. Open MPI opens it with another.
	int mr_mode;
	bool mr_settled;
};

// These let Go spell the signatures in libfabric's tables.
typedef const void *weft_bytes;
typedef const char *weft_text;
typedef const struct fi_mr_attr *weft_mr_attr;
typedef const struct fi_msg_atomic *weft_msg_atomic;
typedef const struct fi_ioc *weft_iocs;

// entry.c
extern struct fi_provider weft_provider;
bool weft_renamed(void);
const char *weft_setting(const char *name);
bool weft_logs(enum fi_log_level level);
void weft_log(enum fi_log_level level, const char *text);

// info.c and copy.c
int weft_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags, const struct fi_info *hints, struct fi_info **info);
struct fi_info *weft_copy_info(const struct fi_info *info, uint32_t version);
bool weft_set_address(void **addr, size_t *length, const void *to, size_t n);
void *weft_dup(const void *from, size_t n);
char *weft_dup_text(const char *text);

// address.c
union weft_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};
struct weft_interface {
	char name[64];
	union weft_address address;
};
enum { WEFT_MAX_INTERFACES = 256 };
size_t weft_address_size(const union weft_address *a);
bool weft_address_read(union weft_address *a, const void *from, size_t n);
bool weft_address_is_any(const union weft_address *a);
bool weft_address_is_loopback(const union weft_address *a);
bool weft_address_same_host(const union weft_address *a, const union weft_address *b);
int weft_resolve(const char *node, const char *service, int family, bool source, bool numeric, union weft_address *a);
bool weft_route(const union weft_address *to, union weft_address *from);
int weft_interfaces(struct weft_interface *list);
bool weft_own_address(int family, union weft_address *a);

// tables.c and calls.c
struct weft_object *weft_new_object(size_t fclass, uintptr_t owner);
int weft_forked(void);
void weft_disable_tables(void);
extern struct fi_ops weft_object_ops;
extern struct fi_ops_msg weft_msg_ops;
extern struct fi_ops_tagged weft_tagged_ops;
extern struct fi_ops_rma weft_rma_ops;
extern struct fi_ops_atomic weft_atomic_ops;

// Each system's own.
void weft_system_init(void); // on Windows
const char *weft_getenv(const char *name);
int weft_start(void);
void weft_stop(void);
void weft_mind_signals(void);
int weft_list_interfaces(struct weft_interface *list);
void weft_close_socket(int fd);
// These are the program's malloc and free.
void *weft_alloc(size_t n);
void weft_free(void *p);
// weft_sleep waits while a word is as it was seen, until weft_wake or for a time. It reports whether a signal has ended that.
bool weft_sleep(uint32_t *word, uint32_t seen, int64_t nanoseconds);
void weft_wake(uint32_t *word);

// A bell is a descriptor that is readable from ring until hush.
int weft_bell_open(void);
void weft_bell_ring(int fd);
void weft_bell_hush(int fd);

#endif
