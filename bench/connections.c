/*
 * usage: connections PORT COUNT [HOST]
 *
 * A server or, with HOST, its client, which makes COUNT rdma_cm connections one after another and
 * prints the seconds that each took: from a new id and queue pair to their destruction.
 */
#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>

#include "require.h"
#include "util/clock.h"

static const struct ibv_qp_init_attr queues = {
	.cap = { .max_send_wr = 128, .max_recv_wr = 128, .max_send_sge = 1, .max_recv_sge = 1 },
};

static struct rdma_cm_id *create_endpoint(struct rdma_addrinfo *address)
{
	struct ibv_qp_init_attr wanted = queues;
	struct rdma_cm_id *id;

	REQUIRE(!rdma_create_ep(&id, address, NULL, &wanted));
	return id;
}

static void serve_one(struct rdma_cm_id *listener)
{
	struct rdma_cm_event *end;
	struct rdma_cm_id *id;

	REQUIRE(!rdma_get_request(listener, &id));
	REQUIRE(!rdma_accept(id, NULL));
	REQUIRE(!rdma_get_cm_event(id->channel, &end) && end->event == RDMA_CM_EVENT_DISCONNECTED);
	rdma_ack_cm_event(end);
	rdma_destroy_ep(id);
}

static void connect_once(struct rdma_addrinfo *address)
{
	struct rdma_cm_id *id = create_endpoint(address);

	REQUIRE(!rdma_connect(id, NULL));
	REQUIRE(!rdma_disconnect(id));
	rdma_destroy_ep(id);
}

int main(int argc, char **argv)
{
	if (argc < 3)
		errx(2, "usage: connections PORT COUNT [HOST]");

	const char *host = argv[3];
	unsigned long count = strtoul(argv[2], NULL, 10);
	struct rdma_addrinfo hints = { .ai_flags = host ? 0 : RAI_PASSIVE }, *address;

	REQUIRE(!rdma_getaddrinfo(host, argv[1], &hints, &address));
	/* The first connection also opens the link between the processes, and is not timed. */
	if (host) {
		connect_once(address);

		uint64_t start = rdmux_now();

		for (unsigned long i = 0; i < count; i++)
			connect_once(address);
		printf("%.9f\n", (double)(rdmux_now() - start) / RDMUX_SECOND / (double)count);
	} else {
		struct rdma_cm_id *listener = create_endpoint(address);

		REQUIRE(!rdma_listen(listener, 0));
		for (unsigned long i = 0; i <= count; i++)
			serve_one(listener);
		rdma_destroy_ep(listener);
	}
	rdma_freeaddrinfo(address);
	return 0;
}
