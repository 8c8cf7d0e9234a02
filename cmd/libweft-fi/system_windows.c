//go:build libfabric

// Living in a C program on Windows.
#include "_cgo_export.h"

#include <iphlpapi.h>
#include <stdio.h>

// A program puts strings from its own malloc in an fi_info, and fi_freeinfo frees them. So the heap is that
// of the program's C runtime: the one that it imports, or else the universal one, as if it were linked in.
static struct {
	void *(*malloc)(size_t);
	void (*free)(void *);
	int (*atexit)(void (*)(void));
} crt = {malloc, free, atexit};

static const char *runtime_name(void)
{
	const BYTE *exe = (const BYTE *)GetModuleHandleW(NULL);
	const IMAGE_NT_HEADERS *headers = (const void *)(exe + ((const IMAGE_DOS_HEADER *)exe)->e_lfanew);
	DWORD imports = headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT].VirtualAddress;
	for (const IMAGE_IMPORT_DESCRIPTOR *i = (const void *)(exe + imports); imports && i->Name; i++) {
		const char *name = (const char *)exe + i->Name;
		if (_strnicmp(name, "msvcr", 5) == 0 || _stricmp(name, "ucrtbased.dll") == 0)
			return name;
	}
	return "ucrtbase.dll";
}

void weft_system_init(void)
{
	WSADATA unused;
	HMODULE self, runtime = LoadLibraryA(runtime_name());
	WSAStartup(MAKEWORD(2, 2), &unused);
	GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, (LPCWSTR)&crt, &self); // Go cannot be unloaded
	if (!runtime)
		return;
	crt.malloc = (void *)GetProcAddress(runtime, "malloc");
	crt.free = (void *)GetProcAddress(runtime, "free");
	crt.atexit = (void *)GetProcAddress(runtime, "_crt_atexit");
	if (!crt.atexit)
		crt.atexit = (void *)GetProcAddress(runtime, "atexit");
}

void *weft_alloc(size_t n)
{
	return crt.malloc(n);
}

void weft_free(void *p)
{
	crt.free(p);
}

const char *weft_getenv(const char *name)
{
	WCHAR wide_name[128], value[4096];
	MultiByteToWideChar(CP_UTF8, 0, name, -1, wide_name, ARRAYSIZE(wide_name));
	DWORD n = GetEnvironmentVariableW(wide_name, NULL, 0);
	if (n == 0)
		return NULL;
	if (GetEnvironmentVariableW(wide_name, value, ARRAYSIZE(value)) >= ARRAYSIZE(value) || n == 1)
		return ""; // which a secret must not be
	char *text = malloc(3 * n); // it stays, as getenv's would
	return text && WideCharToMultiByte(CP_UTF8, 0, value, -1, text, (int)(3 * n), NULL, NULL) ? text : "";
}

// By the time that a DLL hears of the exit, Go's threads are gone. So the program's own atexit is used.
int weft_start(void)
{
	static LONG started;
	if (!InterlockedExchange(&started, 1) && crt.atexit)
		crt.atexit(weft_stop);
	return 0;
}

static DWORD WINAPI finish(void *unused)
{
	weftFinish();
	return 0;
}

void weft_stop(void)
{
	HANDLE thread = CreateThread(NULL, 0, finish, NULL, 0, NULL);
	if (thread) {
		WaitForSingleObject(thread, 1000 * WEFT_EXIT_SECONDS);
		CloseHandle(thread);
	}
}

void weft_mind_signals(void)
{
}

int weft_list_interfaces(struct weft_interface *list)
{
	const ULONG flags = GAA_FLAG_SKIP_ANYCAST | GAA_FLAG_SKIP_MULTICAST | GAA_FLAG_SKIP_DNS_SERVER;
	IP_ADAPTER_ADDRESSES *all = NULL;
	ULONG size = 16 << 10, err = ERROR_BUFFER_OVERFLOW;
	int n = 0;
	while (err == ERROR_BUFFER_OVERFLOW) {
		free(all);
		err = (all = malloc(size)) ? GetAdaptersAddresses(AF_UNSPEC, flags, NULL, all, &size) : ERROR_NOT_ENOUGH_MEMORY;
	}
	for (const IP_ADAPTER_ADDRESSES *a = all; a && !err; a = a->Next)
		for (const IP_ADAPTER_UNICAST_ADDRESS *u = a->FirstUnicastAddress; u && n < WEFT_MAX_INTERFACES; u = u->Next)
			if (a->OperStatus == IfOperStatusUp && weft_address_read(&list[n].address, u->Address.lpSockaddr, (size_t)u->Address.iSockaddrLength)) {
				if (!WideCharToMultiByte(CP_UTF8, 0, a->FriendlyName, -1, list[n].name, sizeof list->name, NULL, NULL))
					snprintf(list[n].name, sizeof list->name, "%s", a->AdapterName);
				n++;
			}
	free(all);
	return n;
}

void weft_close_socket(int fd)
{
	closesocket((SOCKET)fd);
}

// A bell is a socket that sends to itself, since select and WSAPoll take nothing else.
bool weft_sleep(uint32_t *word, uint32_t seen, int64_t nanoseconds)
{
	WaitOnAddress(word, &seen, sizeof seen, (DWORD)((nanoseconds + 999999) / 1000000));
	return false;
}

void weft_wake(uint32_t *word)
{
	WakeByAddressAll(word);
}

int weft_bell_open(void)
{
	struct sockaddr_in self = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	int n = sizeof self;
	u_long on = 1;
	SOCKET s = WSASocketW(AF_INET, SOCK_DGRAM, 0, NULL, 0, WSA_FLAG_OVERLAPPED | WSA_FLAG_NO_HANDLE_INHERIT);
	if (s == INVALID_SOCKET)
		return -1;
	if (bind(s, (void *)&self, n) || getsockname(s, (void *)&self, &n) || connect(s, (void *)&self, n) || ioctlsocket(s, FIONBIO, &on)) {
		closesocket(s);
		return -1;
	}
	return (int)s;
}

void weft_bell_ring(int fd)
{
	send((SOCKET)fd, "", 1, 0);
}

void weft_bell_hush(int fd)
{
	char byte;
	while (recv((SOCKET)fd, &byte, 1, 0) > 0)
		;
}
