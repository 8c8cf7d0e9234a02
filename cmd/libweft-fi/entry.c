//go:build libfabric

// What libfabric calls first and last. Nothing here starts Go until a fabric is opened.
#include <stdio.h>

#include "_cgo_export.h"

static const char *const settings[][2] = {
	{"name", "Answer to this name in place of weft, for a program that asks for another provider, such as verbs"},
	{"secret", "Admit only peers that hold this secret: 16 random characters or more"},
	{"secret_file", "A file that holds the secret, in place of FI_WEFT_SECRET"},
	{"tls_cert", "Encrypt with TLS 1.3, and show the certificate in this PEM file. An endpoint that listens needs one"},
	{"tls_key", "The PEM file of its key (default: the certificate's)"},
	{"tls_ca", "Encrypt, trust only the authorities in this PEM file, and demand certificates of clients"},
	{"tls_name", "Encrypt, and demand this name in a listener's certificate (default: its IP address)"},
	{"providers", "What may carry data, best first, with commas: shm, verbs, netdirect, iwarp (default: all that work)"},
	{"device", "The adapter (default: one that shares a network with the peer's)"},
	{"traffic_class", "The IP traffic class of a verbs adapter's packets, from 0 to 255 (default: the system's)"},
	{"retransmit_timeout", "Seconds after which an InfiniBand or RoCE adapter sends a packet again (default: the system's)"},
	{"netdirect_dll", "A NetworkDirect provider to use in place of those in the Winsock catalog"},
	{"crc", "Whether to ask for iWARP's checksum: auto, on or off (default: auto, which asks between machines)"},
	{"connect_timeout", "Seconds to wait for a peer to answer and accept (default: 30)"},
	{"peer_timeout", "Seconds after which a peer that is frozen or cut off is lost (default: 300)"},
	{"close_timeout", "Seconds for which closing waits with nothing moving (default: 10)"},
	{"max_buffered", "Bytes of one peer's messages that may wait for a receive, from 65536 to 1073741824 (default: 268435456)"},
};

// The settings keep their names when the provider has another.
static struct fi_provider named_weft = {.name = "weft"};

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	int err = weft_start();
	if (!err && !(err = weftFabric(attr, fabric)))
		(*fabric)->fid.context = context;
	return err;
}

struct fi_provider weft_provider = {
	.version = FI_VERSION(1, 0),
	.fi_version = WEFT_API,
	.name = "weft",
	.getinfo = weft_getinfo,
	.fabric = open_fabric,
	.cleanup = weft_stop,
};

bool weft_renamed(void)
{
	return strcmp(weft_provider.name, named_weft.name) != 0;
}

const char *weft_setting(const char *name)
{
	char *value = NULL;
	if (strcmp(name, "secret") == 0)
		return weft_getenv("FI_WEFT_SECRET"); // fi_param_get would log it
	fi_param_get(&named_weft, name, &value);
	return value;
}

bool weft_logs(enum fi_log_level level)
{
	return fi_log_enabled(&weft_provider, level, FI_LOG_CORE);
}

void weft_log(enum fi_log_level level, const char *text)
{
	if (weft_logs(level))
		fi_log(&weft_provider, level, FI_LOG_CORE, "weft", 0, "%s\n", text);
}

FI_EXT_INI
{
	static char name[FI_NAME_MAX];
	for (size_t i = 0; i < sizeof settings / sizeof *settings; i++)
		fi_param_define(&named_weft, settings[i][0], FI_PARAM_STRING, "%s", settings[i][1]);
	const char *other = weft_setting("name");
	if (other && *other) {
		snprintf(name, sizeof name, "%s", other);
		weft_provider.name = name;
	}
	if (weft_renamed())
		weft_provider.version = FI_VERSION(999, 0); // of two with one name, libfabric takes the newer
	return &weft_provider;
}
