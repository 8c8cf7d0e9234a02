//go:build libfabric

// Addresses and interfaces, for fi_getinfo.
#include <stdio.h>

#include "provider.h"

size_t weft_address_size(const union weft_address *a)
{
	return a->any.sa_family == AF_INET ? sizeof a->v4 : sizeof a->v6;
}

// weft_address_read also takes an IPv6 address that comes from the other system.
bool weft_address_read(union weft_address *a, const void *from, size_t n)
{
	enum { linux_v6 = 10, windows_v6 = 23 };
	memset(a, 0, sizeof *a);
	if (n < sizeof a->v4)
		return false;
	memcpy(a, from, sizeof a->v4);
	if (a->any.sa_family == AF_INET)
		return true;
	if ((a->any.sa_family != linux_v6 && a->any.sa_family != windows_v6) || n < sizeof a->v6)
		return false;
	memcpy(a, from, sizeof a->v6);
	a->any.sa_family = AF_INET6;
	return true;
}

bool weft_address_is_any(const union weft_address *a)
{
	return a->any.sa_family == AF_INET ? a->v4.sin_addr.s_addr == 0 : IN6_IS_ADDR_UNSPECIFIED(&a->v6.sin6_addr) != 0;
}

bool weft_address_is_loopback(const union weft_address *a)
{
	return a->any.sa_family == AF_INET ? ntohl(a->v4.sin_addr.s_addr) >> 24 == 127 : IN6_IS_ADDR_LOOPBACK(&a->v6.sin6_addr) != 0;
}

bool weft_address_same_host(const union weft_address *a, const union weft_address *b)
{
	if (a->any.sa_family != b->any.sa_family)
		return false;
	if (a->any.sa_family == AF_INET)
		return a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr;
	return memcmp(&a->v6.sin6_addr, &b->v6.sin6_addr, sizeof a->v6.sin6_addr) == 0;
}

// weft_resolve prefers IPv4. A node may also be what fi_av_straddr returns. The error is getaddrinfo's.
int weft_resolve(const char *node, const char *service, int family, bool source, bool numeric, union weft_address *a)
{
	char host[64], port[8];
	if (node && (sscanf(node, "fi_sockaddr_in://%63[0-9.]:%7[0-9]", host, port) == 2 ||
		     sscanf(node, "fi_sockaddr_in6://[%63[^]]]:%7[0-9]", host, port) == 2)) {
		node = host;
		service = port;
	}
	struct addrinfo *found, want = {
		.ai_family = family,
		.ai_socktype = SOCK_STREAM,
		.ai_flags = (source ? AI_PASSIVE : 0) | (numeric ? AI_NUMERICHOST : 0),
	};
	int err = getaddrinfo(node, service, &want, &found);
	if (err)
		return err;
	const struct addrinfo *best = found;
	for (const struct addrinfo *i = found; i && best->ai_family != AF_INET; i = i->ai_next)
		if (i->ai_family == AF_INET)
			best = i;
	err = weft_address_read(a, best->ai_addr, best->ai_addrlen) ? 0 : EAI_FAMILY;
	freeaddrinfo(found);
	return err;
}

// weft_route finds the address from which another is reached. It sends nothing.
bool weft_route(const union weft_address *to, union weft_address *from)
{
	union weft_address somewhere = *to;
	socklen_t n = sizeof *from;
	int fd = (int)socket(to->any.sa_family, SOCK_DGRAM, 0);
	if (fd < 0)
		return false;
	somewhere.v4.sin_port = htons(9);
	memset(from, 0, sizeof *from);
	bool found = connect(fd, &somewhere.any, (socklen_t)weft_address_size(to)) == 0 && getsockname(fd, &from->any, &n) == 0;
	weft_close_socket(fd);
	from->v4.sin_port = 0;
	return found;
}

static int rank(const struct weft_interface *i)
{
	return 2 * weft_address_is_loopback(&i->address) + (i->address.any.sa_family != AF_INET);
}

// weft_interfaces lists the addresses that peers can reach: IPv4 first, and loopback last.
int weft_interfaces(struct weft_interface *list)
{
	int all = weft_list_interfaces(list), n = 0;
	for (int i = 0; i < all; i++) {
		struct weft_interface next = list[i];
		if (next.address.any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&next.address.v6.sin6_addr))
			continue;
		int at = n++;
		for (; at > 0 && rank(&list[at - 1]) > rank(&next); at--)
			list[at] = list[at - 1];
		list[at] = next;
	}
	return n;
}

// weft_own_address finds the first of those in a family.
bool weft_own_address(int family, union weft_address *a)
{
	struct weft_interface list[WEFT_MAX_INTERFACES];
	for (int i = 0, n = weft_interfaces(list); i < n; i++)
		if (list[i].address.any.sa_family == family) {
			*a = list[i].address;
			return true;
		}
	return false;
}
