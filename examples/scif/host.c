/*
 * host.c: has a card square 64 MiB of numbers, in place.
 *
 *   cc host.c -o host $(pkg-config --cflags --libs rdmux-scif)
 *   cc card.c -o card $(pkg-config --cflags --libs rdmux-scif)
 *   ./host & rdmux run --node 1 ./card
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "offload.h"

#define COUNT (8u << 20)

int main(void)
{
	scif_epd_t listener = scif_open(), card;
	struct scif_portID peer;

	if (listener < 0 || scif_bind(listener, HOST_PORT) < 0 || scif_listen(listener, 1) ||
	    scif_accept(listener, &peer, &card, SCIF_ACCEPT_SYNC))
		err(1, "no card connected");

	/* A window is whole pages of ordinary memory. */
	size_t size = COUNT * sizeof(uint64_t);
	uint64_t *numbers = aligned_alloc(sysconf(_SC_PAGESIZE), size);

	if (!numbers)
		err(1, "aligned_alloc");
	for (uint64_t i = 0; i < COUNT; i++)
		numbers[i] = i;

	struct job job = {
		.offset =
			scif_register(card, numbers, size, 0, SCIF_PROT_READ | SCIF_PROT_WRITE, 0),
		.count = COUNT,
	};
	char done;

	if (job.offset == SCIF_REGISTER_FAILED)
		err(1, "scif_register");
	/* Only the job's description is sent. The card fetches the numbers while we sleep. */
	if (scif_send(card, &job, sizeof(job), SCIF_SEND_BLOCK) != sizeof(job) ||
	    scif_recv(card, &done, 1, SCIF_RECV_BLOCK) != 1)
		err(1, "the card has gone");

	for (uint64_t i = 0; i < COUNT; i++)
		if (numbers[i] != i * i)
			errx(1, "number %ju is wrong", (uintmax_t)i);
	printf("node %u squared %u numbers\n", peer.node, COUNT);
	scif_close(card);
	scif_close(listener);
	free(numbers);
	return 0;
}
