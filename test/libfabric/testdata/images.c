// images msg|rdm receive: listens, and prints its port. images msg|rdm send PORT: sends to that one.
// They move images by message, write and read, from memory that the sender has not registered.
#include "node.h"

enum { message_size = (128 << 10) + 1, small_size = 257 };

struct offer {
	uint64_t address, key;
};

// The target's region is two words, and then an image.
struct region {
	uint64_t words[2];
	unsigned char image[image_size];
};

static void send_all(struct node *n, const void *buf, size_t size)
{
	OK(fi_send(n->ep, buf, size, NULL, n->peer, NULL));
	next(n->tx);
}

static void receive_all(struct node *n, void *buf, size_t size)
{
	OK(fi_recv(n->ep, buf, size, NULL, FI_ADDR_UNSPEC, NULL));
	GIVES(next(n->rx).len, size);
}

static void receiver(struct node *n)
{
	struct region *r = calloc(1, sizeof *r);
	unsigned char *image = malloc(image_size);
	struct sockaddr_in sender;
	n->type == FI_EP_MSG ? open_listener(n) : open_node(n);
	printf("%d\n", ntohs(name_of(n).sin_port));
	fflush(stdout);
	if (n->type == FI_EP_MSG)
		accept_one(n);
	receive_all(n, &sender, sizeof sender);
	n->peer = insert(n, sender);
	struct fid_mr *mr = expose(n, r, sizeof *r, FI_REMOTE_READ | FI_REMOTE_WRITE);
	send_all(n, &(struct offer){(uintptr_t)r, fi_mr_key(mr)}, sizeof(struct offer));

	receive_all(n, image, message_size);
	CHECK(has_pattern(image, message_size, 1));
	receive_all(n, image, image_size);
	CHECK(has_pattern(image, image_size, 2));
	send_all(n, image, image_size);

	OK(fi_cntr_wait(n->written, 2, patience));
	CHECK(has_pattern(r->image, image_size, 4));
	for (uint64_t i = 0; i < 2; i++) {
		struct fi_cq_tagged_entry c = next(n->rx);
		CHECK(c.data == 100 + i && c.len == 8 && (c.flags & FI_REMOTE_CQ_DATA) && (c.flags & FI_REMOTE_WRITE));
		GIVES(((volatile uint64_t *)r->words)[i], 0x1111111111111111 * (i + 1));
	}
	send_all(n, image, 1);
	receive_all(n, image, 1);
	GIVES(r->words[0], 0x1111111111111111 + 5);
	GIVES(fi_cntr_read(n->written), 5);
	GIVES(fi_cntr_read(n->read), 2);
	send_all(n, image, 1);
	OK(fi_close(&mr->fid));
	free(r);
	free(image);
}

static void sender(struct node *n, int port)
{
	struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	unsigned char *back = malloc(image_size);
	struct offer offer;
	open_node(n);
	if (n->type == FI_EP_MSG) {
		OK(fi_connect(n->ep, &to, "hello", 5));
		next_event(n, FI_CONNECTED, "welcome");
	}
	n->peer = insert(n, to);
	struct sockaddr_in self = name_of(n);
	send_all(n, &self, sizeof self);
	receive_all(n, &offer, sizeof offer);

	for (unsigned seed = 1; seed <= 4; seed++) {
		size_t size = seed == 1 ? message_size : seed == 3 ? small_size : image_size;
		unsigned char *image = patterned(size, seed);
		uint64_t at = offer.address + offsetof(struct region, image);
		if (seed <= 2) {
			send_all(n, image, size);
		} else {
			OK(fi_write(n->ep, image, size, NULL, n->peer, at, offer.key, NULL));
			OK(fi_read(n->ep, back, size, NULL, n->peer, at, offer.key, NULL));
			next(n->tx), next(n->tx);
		}
		if (seed == 2)
			receive_all(n, back, size);
		CHECK(seed == 1 || has_pattern(back, size, seed));
		free(image);
	}
	uint64_t words[] = {0x1111111111111111, 0x2222222222222222}, five = 5, old;
	for (uint64_t i = 0; i < 2; i++)
		OK(fi_writedata(n->ep, &words[i], 8, NULL, 100 + i, n->peer, offer.address + 8 * i, offer.key, NULL));
	next(n->tx), next(n->tx);
	receive_all(n, back, 1); // the words have been looked at
	OK(fi_fetch_atomic(n->ep, &five, 1, NULL, &old, NULL, n->peer, offer.address, offer.key, FI_UINT64, FI_SUM, NULL));
	next(n->tx);
	GIVES(old, words[0]);
	send_all(n, back, 1);
	receive_all(n, back, 1);
	free(back);
}

int main(int argc, char **argv)
{
	CHECK(argc >= 3);
	struct node n = {.type = strcmp(argv[1], "msg") == 0 ? FI_EP_MSG : FI_EP_RDM, .counts = true};
	argc == 3 ? receiver(&n) : sender(&n, atoi(argv[3]));
	close_node(&n);
	return 0;
}
