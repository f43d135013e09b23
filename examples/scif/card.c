/* card.c: does one job for host.c, a piece at a time. */
#include <err.h>

#include "offload.h"

#define PIECE 32768

static uint64_t piece[PIECE];

int main(void)
{
	struct scif_portID address = { .node = HOST_NODE, .port = HOST_PORT };
	scif_epd_t host = scif_open();
	struct job job;

	if (host < 0)
		err(1, "scif_open");
	/* The host may not be listening yet. */
	for (int tries = 600; scif_connect(host, &address) < 0; usleep(100000))
		if (errno != ECONNREFUSED || !--tries)
			err(1, "scif_connect");
	if (scif_recv(host, &job, sizeof(job), SCIF_RECV_BLOCK) != sizeof(job))
		err(1, "the host has gone");

	for (uint64_t first = 0; first < job.count; first += PIECE) {
		size_t count = job.count - first < PIECE ? job.count - first : PIECE;
		size_t size = count * sizeof(*piece);
		off_t offset = job.offset + first * sizeof(*piece);

		if (scif_vreadfrom(host, piece, size, offset, SCIF_RMA_SYNC))
			err(1, "scif_vreadfrom");
		for (size_t i = 0; i < count; i++)
			piece[i] *= piece[i];
		if (scif_vwriteto(host, piece, size, offset, SCIF_RMA_SYNC))
			err(1, "scif_vwriteto");
	}

	if (scif_send(host, &(char){ 1 }, 1, SCIF_SEND_BLOCK) != 1)
		err(1, "the host has gone");
	scif_close(host);
	return 0;
}
