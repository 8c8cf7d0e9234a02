// The NetworkDirect v2 ABI on amd64, declared apart from weft's Go provider.
#pragma once
#include <winsock2.h>
#include <ws2tcpip.h>
#include <stddef.h>
#include <stdint.h>

typedef uint32_t status;

// A 32-bit result in a 64-bit register, so that the upper half can hold garbage.
typedef uint64_t wide;

#define S_SUCCESS 0u
#define S_TIMEOUT 0x102u
#define S_PENDING 0x103u
#define S_BUFFER_OVERFLOW 0x80000005u
#define S_DEVICE_BUSY 0x80000011u
#define S_NO_MORE_ENTRIES 0x8000001Au
#define S_UNSUCCESSFUL 0xC0000001u
#define S_ACCESS_VIOLATION 0xC0000005u
#define S_INVALID_HANDLE 0xC0000008u
#define S_INVALID_PARAMETER 0xC000000Du
#define S_INVALID_DEVICE_REQUEST 0xC0000010u
#define S_DATA_OVERRUN 0xC000003Cu
#define S_SHARING_VIOLATION 0xC0000043u
#define S_INSUFFICIENT_RESOURCES 0xC000009Au
#define S_IO_TIMEOUT 0xC00000B5u
#define S_NOT_SUPPORTED 0xC00000BBu
#define S_INVALID_PARAMETER_N(n) (0xC00000EEu + (n))
#define S_CANCELED 0xC0000120u
#define S_REMOTE_ERROR 0xC000013Du
#define S_INVALID_ADDRESS 0xC0000141u
#define S_INVALID_DEVICE_STATE 0xC0000184u
#define S_INVALID_BUFFER_SIZE 0xC0000206u
#define S_TOO_MANY_ADDRESSES 0xC0000209u
#define S_CONNECTION_REFUSED 0xC0000236u
#define S_CONNECTION_INVALID 0xC000023Au
#define S_CONNECTION_ACTIVE 0xC000023Bu
#define S_NETWORK_UNREACHABLE 0xC000023Cu
#define S_HOST_UNREACHABLE 0xC000023Du
#define S_CONNECTION_ABORTED 0xC0000241u
#define S_DEVICE_REMOVED 0xC00002B6u
#define S_DISCONNECTED 0xC000020Cu // drivers use it, though Microsoft's header lacks it

#define GUID_PROVIDER {0x49EAE6C1, 0x76C4, 0x46D0, {0x80, 0x03, 0x5C, 0x2E, 0xAA, 0x2C, 0x9A, 0x8E}}
#define GUID_ADAPTER {0xD89C798C, 0x4823, 0x4D69, {0x84, 0x6C, 0xDF, 0xDC, 0xCF, 0xF9, 0xE5, 0xF3}}
#define GUID_CQ {0x20CC445E, 0x64A0, 0x4CBB, {0xAA, 0x75, 0xF6, 0xA7, 0x25, 0x1F, 0xDA, 0x9E}}
#define GUID_REGION {0x55DFEA2F, 0xBC56, 0x4982, {0x8A, 0x45, 0x03, 0x01, 0xBE, 0x46, 0xC4, 0x13}}
#define GUID_WINDOW {0x070FE1F5, 0x0AB5, 0x4361, {0x88, 0xDB, 0x97, 0x4B, 0xA7, 0x04, 0xD4, 0xB9}}
#define GUID_QP {0xEEF2F332, 0xB75D, 0x4063, {0xBC, 0xE3, 0x3A, 0x0B, 0xAD, 0x2D, 0x02, 0xCE}}
#define GUID_CONNECTOR {0x7DD615C4, 0x6B4C, 0x4866, {0x95, 0x0C, 0xF3, 0xB1, 0xD2, 0x5A, 0x53, 0x02}}
#define GUID_LISTENER {0x65D23D83, 0x3A57, 0x4E02, {0x86, 0xA4, 0x35, 0x01, 0x65, 0xC2, 0xD1, 0x30}}
#define GUID_OVERLAPPED {0xABF72719, 0xB016, 0x4A40, {0xA6, 0xF7, 0x62, 0x27, 0x91, 0xA7, 0x04, 0x4C}}
#define GUID_UNKNOWN {0, 0, 0, {0xC0, 0, 0, 0, 0, 0, 0, 0x46}}
#define GUID_FACTORY {1, 0, 0, {0xC0, 0, 0, 0, 0, 0, 0, 0x46}}

#define INFO_VERSION 0x20000u
#define ADAPTER_LOOPBACK 0x10000u

#define MR_LOCAL_WRITE 1u
#define MR_REMOTE_READ 2u
#define MR_REMOTE_WRITE 5u
#define MR_READ_SINK 8u
#define MR_DO_NOT_SECURE 0x80000000u

enum { OP_SILENT = 1, OP_FENCE = 2, OP_SOLICIT = 4, OP_ALLOW_READ = 8, OP_ALLOW_WRITE = 0x10, OP_INLINE = 0x20 };
enum { NOTIFY_ERRORS, NOTIFY_ANY, NOTIFY_SOLICITED };
enum { TYPE_RECEIVE, TYPE_SEND, TYPE_BIND, TYPE_INVALIDATE, TYPE_READ, TYPE_WRITE };

typedef struct {
	uint8_t *buffer;
	uint32_t length, token;
} nd_sge;

typedef struct {
	status status;
	uint32_t bytes;
	void *qp_context, *context;
	uint32_t type;
} nd_result;

typedef struct {
	uint32_t version;
	uint16_t vendor, device;
	uint64_t id, registration, window;
	uint32_t send_sge, recv_sge, read_sge, transfer, inline_size, reads_in, reads_out;
	uint32_t recv_depth, send_depth, shared_depth, cq_depth;
	uint32_t inline_threshold, large_threshold, caller_data, callee_data, flags;
} nd_info;

_Static_assert(sizeof(nd_sge) == 16 && sizeof(nd_result) == 32 && sizeof(nd_info) == 96, "layouts");

typedef struct object object;
typedef struct adapter adapter;
typedef struct cq cq;
typedef struct region region;
typedef struct window window;
typedef struct qp qp;
typedef struct connector connector;
typedef struct listener listener;

#define UNKNOWN_SLOTS \
	wide (*QueryInterface)(object *, const GUID *, void **); \
	wide (*AddRef)(object *); \
	wide (*Release)(object *)

#define OVERLAPPED_SLOTS \
	UNKNOWN_SLOTS; \
	wide (*CancelOverlappedRequests)(object *); \
	wide (*GetOverlappedResult)(object *, OVERLAPPED *, BOOL wait)

struct factory_slots {
	UNKNOWN_SLOTS;
	wide (*CreateInstance)(object *, void *outer, const GUID *, void **);
	wide (*LockServer)(object *, BOOL);
};

struct provider_slots {
	UNKNOWN_SLOTS;
	wide (*QueryAddressList)(object *, SOCKET_ADDRESS_LIST *, uint32_t *size);
	wide (*ResolveAddress)(object *, const SOCKADDR *, uint32_t size, uint64_t *id);
	wide (*OpenAdapter)(object *, const GUID *, uint64_t id, void **);
};

struct adapter_slots {
	UNKNOWN_SLOTS;
	wide (*CreateOverlappedFile)(adapter *, HANDLE *);
	wide (*Query)(adapter *, nd_info *, uint32_t *size);
	wide (*QueryAddressList)(object *, SOCKET_ADDRESS_LIST *, uint32_t *size);
	wide (*CreateCompletionQueue)(adapter *, const GUID *, HANDLE, uint32_t depth, uint16_t group, uint64_t affinity, void **);
	wide (*CreateMemoryRegion)(adapter *, const GUID *, HANDLE, void **);
	wide (*CreateMemoryWindow)(adapter *, const GUID *, void **);
	wide (*CreateSharedReceiveQueue)(object *);
	wide (*CreateQueuePair)(adapter *, const GUID *, cq *recv, cq *send, void *context, uint32_t recv_depth,
		uint32_t send_depth, uint32_t recv_sge, uint32_t send_sge, uint32_t inline_size, void **);
	wide (*CreateQueuePairWithSrq)(object *);
	wide (*CreateConnector)(adapter *, const GUID *, HANDLE, void **);
	wide (*CreateListener)(adapter *, const GUID *, HANDLE, void **);
};

struct cq_slots {
	OVERLAPPED_SLOTS;
	wide (*GetNotifyAffinity)(cq *, uint16_t *group, uint64_t *affinity);
	wide (*Resize)(object *);
	wide (*Notify)(cq *, uint32_t type, OVERLAPPED *);
	wide (*GetResults)(cq *, nd_result *, uint32_t n);
};

struct region_slots {
	OVERLAPPED_SLOTS;
	wide (*Register)(region *, uint8_t *, uint64_t size, uint32_t flags, OVERLAPPED *);
	wide (*Deregister)(region *, OVERLAPPED *);
	wide (*GetLocalToken)(region *);
	wide (*GetRemoteToken)(region *);
};

struct window_slots {
	UNKNOWN_SLOTS;
	wide (*GetRemoteToken)(window *);
};

struct qp_slots {
	UNKNOWN_SLOTS;
	wide (*Flush)(qp *);
	wide (*Send)(qp *, void *context, const nd_sge *, uint32_t n, uint32_t flags);
	wide (*Receive)(qp *, void *context, const nd_sge *, uint32_t n);
	wide (*Bind)(qp *, void *context, region *, window *, const void *, uint64_t size, uint32_t flags);
	wide (*Invalidate)(qp *, void *context, window *, uint32_t flags);
	wide (*Read)(qp *, void *context, const nd_sge *, uint32_t n, uint64_t address, uint32_t token, uint32_t flags);
	wide (*Write)(qp *, void *context, const nd_sge *, uint32_t n, uint64_t address, uint32_t token, uint32_t flags);
};

struct connector_slots {
	OVERLAPPED_SLOTS;
	wide (*Bind)(connector *, const SOCKADDR *, uint32_t size);
	wide (*Connect)(connector *, qp *, const SOCKADDR *, uint32_t size, uint32_t reads_in, uint32_t reads_out,
		const void *data, uint32_t n, OVERLAPPED *);
	wide (*CompleteConnect)(connector *, OVERLAPPED *);
	wide (*Accept)(connector *, qp *, uint32_t reads_in, uint32_t reads_out, const void *data, uint32_t n, OVERLAPPED *);
	wide (*Reject)(connector *, const void *data, uint32_t n);
	wide (*GetReadLimits)(connector *, uint32_t *in, uint32_t *out);
	wide (*GetPrivateData)(connector *, void *, uint32_t *size);
	wide (*GetLocalAddress)(connector *, SOCKADDR *, uint32_t *size);
	wide (*GetPeerAddress)(connector *, SOCKADDR *, uint32_t *size);
	wide (*NotifyDisconnect)(connector *, OVERLAPPED *);
	wide (*Disconnect)(connector *, OVERLAPPED *);
};

struct listener_slots {
	OVERLAPPED_SLOTS;
	wide (*Bind)(listener *, const SOCKADDR *, uint32_t size);
	wide (*Listen)(listener *, uint32_t backlog);
	wide (*GetLocalAddress)(listener *, SOCKADDR *, uint32_t *size);
	wide (*GetConnectionRequest)(listener *, connector *, OVERLAPPED *);
};
