// Violations and live objects, and how a test reads them.
#include "standin.h"
#include <stdarg.h>

const char *const violation_names[V_KINDS] = {
	"argument", "flags", "limit", "inline", "empty", "unregistered", "rights", "remote-access", "no-receive",
	"short-receive", "overrun", "order", "overlapped", "released", "leak", "wire",
};

const char *const kind_names[KINDS] = {
	"factory", "provider", "adapter", "cq", "region", "window", "qp", "connector", "listener", "registration", "request", "file",
};

int live[KINDS];

// Violations not yet taken, a line each. When it is full later ones are only printed.
static char untaken[32 << 10];
static size_t n_untaken;

static void publish(const char *line) {
	char text[512];
	DWORD n = (DWORD)snprintf(text, sizeof text, "ndstandin: violation: %s", line), written;
	WriteFile(GetStdHandle(STD_ERROR_HANDLE), text, n, &written, NULL);

	WCHAR path[1024];
	n = GetEnvironmentVariableW(L"WEFT_NETDIRECT_STANDIN_LOG", path, COUNT(path));
	if (n == 0 || n >= COUNT(path)) return;
	HANDLE log = CreateFileW(path, FILE_APPEND_DATA, FILE_SHARE_READ | FILE_SHARE_WRITE, NULL, OPEN_ALWAYS, 0, NULL);
	if (log == INVALID_HANDLE_VALUE) abort(); // or a test would take the missing log for a clean run
	WriteFile(log, line, (DWORD)strlen(line), &written, NULL);
	CloseHandle(log);
}

status violate(violation v, status s, const char *format, ...) {
	if (settings.allowed[v]) return s;
	char what[400], line[440];
	va_list args;
	va_start(args, format);
	vsnprintf(what, sizeof what, format, args);
	va_end(args);
	size_t n = (size_t)snprintf(line, sizeof line, "%s: %s\n", violation_names[v], what);
	if (n_untaken + n <= sizeof untaken) {
		memcpy(untaken + n_untaken, line, n);
		n_untaken += n;
	}
	publish(line);
	return s;
}

// StandinViolations takes the violations so far, and returns their length in buf.
EXPORT uint32_t StandinViolations(char *buf, uint32_t size) {
	lock();
	uint32_t n = (uint32_t)min(size, n_untaken);
	memcpy(buf, untaken, n);
	memmove(untaken, untaken + n, n_untaken -= n);
	unlock();
	return n;
}

// A program keeps its provider until it exits, so that is left out.
static uint32_t list_live(char *buf, uint32_t size) {
	uint32_t n = 0;
	live[OPEN_FILE] = files_open();
	for (kind k = ADAPTER; k < KINDS && n + 32 < size; k++)
		if (live[k]) n += (uint32_t)snprintf(buf + n, size - n, " %s=%d", kind_names[k], live[k]);
	return n;
}

// StandinLive writes " kind=count" for all that is live, and returns the length.
EXPORT uint32_t StandinLive(char *buf, uint32_t size) {
	lock();
	uint32_t n = list_live(buf, size);
	unlock();
	return n;
}

BOOL WINAPI DllMain(HINSTANCE self, DWORD why, void *reserved) {
	(void)self, (void)reserved;
	// No lock: the other threads are gone, and one may have died holding it.
	char text[400];
	if (why == DLL_PROCESS_DETACH && list_live(text, sizeof text)) violate(V_LEAK, 0, "live at exit:%s", text);
	return TRUE;
}
