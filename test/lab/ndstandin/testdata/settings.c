// Modes, limits, the seed and injected faults. The Go package's comment lists them.
#include "standin.h"

struct settings settings;

static const struct settings defaults = {
	.seed = 1, .acks = 1, .swap = 1, .onekey = 1, .windows = 1, .pinned = UINT64_MAX, .mtu = UINT32_MAX,
	.info = {
		.version = INFO_VERSION, .vendor = 0xFFFE, .device = 0x5749, .id = 0x0123456789ABCDEF,
		.registration = (1 << 30) - 4093, .transfer = (16 << 20) - 3,
		.send_sge = 3, .recv_sge = 2, .read_sge = 1, .reads_in = 5, .reads_out = 3,
		.send_depth = 63, .recv_depth = 127, .cq_depth = 1021,
		.inline_size = 0, .inline_threshold = 172, .large_threshold = 65521,
		.caller_data = 56, .callee_data = 148, .flags = ADAPTER_LOOPBACK,
	},
};

#define FIELD(f) offsetof(struct settings, f), sizeof settings.f

static const struct option {
	const char *name;
	size_t offset, size;
	uint64_t most;
	const char *words[4]; // if the value is one of these, and not a number
} options[] = {
	{"entry", FIELD(entry), 0, {"both", "direct", "factory"}},
	{"transport", FIELD(iwarp), 0, {"roce", "iwarp"}},
	{"finish", FIELD(finish), 0, {"seed", "now", "later", "twice"}},
	{"flush", FIELD(flush), 0, {"seed", "always", "never"}},
	{"pad", FIELD(pad), 0, {"garbage", "zero", "none"}},
	{"seed", FIELD(seed), UINT32_MAX, {0}},
	{"acks", FIELD(acks), 1, {0}},
	{"crc", FIELD(crc), 1, {0}},
	{"swap", FIELD(swap), 1, {0}},
	{"onekey", FIELD(onekey), 1, {0}},
	{"windows", FIELD(windows), 1, {0}},
	{"delay", FIELD(delay), 60000, {0}},
	{"mtu", FIELD(mtu), UINT32_MAX, {0}},
	{"remove-after", FIELD(remove_after), UINT32_MAX, {0}},
	{"pinned", FIELD(pinned), UINT64_MAX, {0}},
	{"registration", FIELD(info.registration), UINT64_MAX, {0}},
	{"window", FIELD(info.window), UINT64_MAX, {0}},
	{"transfer", FIELD(info.transfer), UINT32_MAX, {0}},
	{"inline", FIELD(info.inline_size), 4096, {0}},
	{"send-sge", FIELD(info.send_sge), MAX_SGE, {0}},
	{"recv-sge", FIELD(info.recv_sge), MAX_SGE, {0}},
	{"read-sge", FIELD(info.read_sge), MAX_SGE, {0}},
	{"send-depth", FIELD(info.send_depth), 1 << 16, {0}},
	{"recv-depth", FIELD(info.recv_depth), 1 << 16, {0}},
	{"cq-depth", FIELD(info.cq_depth), 1 << 22, {0}},
	{"reads-in", FIELD(info.reads_in), MAX_READS, {0}},
	{"reads-out", FIELD(info.reads_out), MAX_READS, {0}},
	{"caller-data", FIELD(info.caller_data), MAX_DATA, {0}},
	{"callee-data", FIELD(info.callee_data), MAX_DATA, {0}},
};

// The calls that can be made to fail.
static const char *const fallible[] = {
	"DllGetClassObject", "QueryAddressList", "ResolveAddress", "OpenAdapter", "Query", "CreateOverlappedFile",
	"CreateCompletionQueue", "CreateMemoryRegion", "CreateQueuePair", "CreateConnector", "CreateListener", "Notify",
	"Register", "Send", "Receive", "Read", "Write", "Bind", "Connect", "CompleteConnect", "Accept", "Reject",
	"NotifyDisconnect", "Listen", "GetConnectionRequest", "CreateMemoryWindow", "BindWindow", "Invalidate",
};

static uint64_t random_state;

uint32_t draw(void) {
	random_state = random_state * 6364136223846793005u + 1442695040888963407u;
	return (uint32_t)(random_state >> 32);
}

status fault(const char *call) {
	for (struct fault *f = settings.faults; f < settings.faults + settings.n_faults; f++)
		if (!strcmp(f->call, call) && (++f->calls == f->nth || !f->nth)) return f->status;
	return 0;
}

static int find_word(const char *const *words, size_t n, const char *word) {
	for (size_t i = 0; i < n; i++)
		if (words[i] && !strcmp(words[i], word)) return (int)i;
	return -1;
}

static bool set_option(struct settings *s, const struct option *o, const char *value) {
	uint64_t v;
	if (o->words[0]) {
		int i = find_word(o->words, COUNT(o->words), value);
		if (i < 0) return false;
		v = (uint64_t)i;
	} else {
		char *end;
		v = strtoull(value, &end, 10);
		if (end == value || *end || v > o->most) return false;
	}
	memcpy((char *)s + o->offset, &v, o->size);
	return true;
}

static bool set(struct settings *s, const char *name, const char *value) {
	if (!strcmp(name, "allow")) {
		int i = find_word(violation_names, V_KINDS, value);
		return i >= 0 && (s->allowed[i] = true);
	}
	if (!strcmp(name, "address") && s->n_addresses < MAX_ADDRESSES) {
		address *a = &s->addresses[s->n_addresses++];
		if (strchr(value, ':')) return inet_pton(a->any.sa_family = AF_INET6, value, &a->v6.sin6_addr) == 1;
		return inet_pton(a->any.sa_family = AF_INET, value, &a->v4.sin_addr) == 1;
	}
	if (!strcmp(name, "fail") && s->n_faults < COUNT(s->faults)) {
		struct fault *f = &s->faults[s->n_faults++];
		return sscanf(value, "%31[^:]:%x:%u", f->call, &f->status, &f->nth) >= 2 &&
			find_word(fallible, COUNT(fallible), f->call) >= 0;
	}
	for (const struct option *o = options; o < options + COUNT(options); o++)
		if (!strcmp(name, o->name)) return set_option(s, o, value);
	return false;
}

static bool parse(struct settings *s, const char *text) {
	while (*(text += strspn(text, ", "))) {
		int n = (int)strcspn(text, ", ");
		char name[96];
		snprintf(name, sizeof name, "%.*s", n, text);
		char *value = strchr(name, '=');
		if (value) *value++ = 0;
		if (!value || !set(s, name, value)) return violate(V_ARGUMENT, false, "no such setting: %.*s", n, text);
		text += n;
	}
	return true;
}

static bool started;

static bool configure(const char *text) {
	WSADATA unused;
	if (!started && WSAStartup(MAKEWORD(2, 2), &unused)) return false;
	char environment[2048] = "";
	GetEnvironmentVariableA("WEFT_NETDIRECT_STANDIN_SETTINGS", environment, sizeof environment);
	struct settings s = defaults;
	if (!parse(&s, environment) || !parse(&s, text)) return false;
	settings = s;
	random_state = s.seed;
	if (!s.n_addresses) find_addresses();
	return started = true;
}

bool start(void) { return started || configure(""); }

// StandinConfigure applies the defaults, then the environment's settings, then these.
EXPORT uint32_t StandinConfigure(const char *text) {
	lock();
	bool ok = configure(text);
	unlock();
	return ok;
}
