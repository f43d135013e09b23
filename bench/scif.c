/* scif.c: SCIF's measurements, with the command line of `bare`. */
#include <err.h>
#include <scif.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "bare/bare.h"
#include "util/clock.h"

#define READ_WRITE (SCIF_PROT_READ | SCIF_PROT_WRITE)
#define WARM_UP 1000

struct side {
	scif_epd_t epd;
	bool is_peer;
};

static void check(bool succeeded, const char *what)
{
	if (!succeeded)
		err(1, "%s", what);
}

static struct side connect_to_peer(void)
{
	scif_epd_t listener = scif_open();
	int port = scif_bind(listener, 0);
	struct scif_portID address = { .port = port };

	check(port > 0 && !scif_listen(listener, 1), "scif_listen");
	scif_get_nodeIDs(NULL, 0, &address.node);

	struct side side = { .is_peer = bare_fork_peer() };

	if (side.is_peer) {
		side.epd = scif_open();
		check(scif_connect(side.epd, &address) > 0, "scif_connect");
	} else {
		check(!scif_accept(listener, &address, &side.epd, SCIF_ACCEPT_SYNC), "scif_accept");
	}
	return side;
}

static void exchange(struct side side, void *bytes, int size)
{
	if (side.is_peer)
		check(scif_recv(side.epd, bytes, size, SCIF_RECV_BLOCK) == size, "scif_recv");
	check(scif_send(side.epd, bytes, size, SCIF_SEND_BLOCK) == size, "scif_send");
	if (!side.is_peer)
		check(scif_recv(side.epd, bytes, size, SCIF_RECV_BLOCK) == size, "scif_recv");
}

static void meet(struct side side)
{
	exchange(side, &(char){ 0 }, 1);
}

static double finish(struct side side, uint64_t start, uint64_t transfers)
{
	double seconds = bare_seconds_since(start);

	meet(side);
	if (side.is_peer)
		_exit(0);
	wait(NULL);
	return seconds / (double)transfers;
}

/* Both sides get a window at offset 0. */
static void *open_windows(struct side side, size_t size)
{
	size_t page = sysconf(_SC_PAGESIZE), length = (size + page - 1) / page * page;
	void *memory = bare_map(length, MAP_PRIVATE);

	check(!scif_register(side.epd, memory, length, 0, READ_WRITE, SCIF_MAP_FIXED),
	      "scif_register");
	meet(side);
	return memory;
}

static double send_and_receive(struct bare_job job)
{
	struct side side = connect_to_peer();
	void *bytes = bare_map(job.size, MAP_PRIVATE);

	for (int i = 0; i < WARM_UP; i++)
		exchange(side, bytes, (int)job.size);

	uint64_t start = rdmux_now();

	for (uint64_t i = 0; i < job.count; i++)
		exchange(side, bytes, (int)job.size);
	return finish(side, start, 2 * job.count);
}

static double through_mapping(struct bare_job job)
{
	struct side side = connect_to_peer();
	struct bare_place *places = open_windows(side, BARE_PLACES_SIZE);

	if (!side.is_peer)
		places = scif_mmap(NULL, BARE_PLACES_SIZE, READ_WRITE, 0, side.epd, 0);
	check(places != SCIF_MMAP_FAILED, "scif_mmap");
	meet(side);

	double seconds = bare_ping_pong(places, job, side.is_peer);

	finish(side, 0, 1);
	return seconds;
}

static double copy(struct bare_job job, int (*call)(scif_epd_t, off_t, size_t, off_t, int))
{
	struct side side = connect_to_peer();
	uint64_t start = 0;

	open_windows(side, job.size);
	/* The first copy faults the pages in, as the baseline does before it starts. */
	for (uint64_t i = 0; !side.is_peer && i <= job.count; i++) {
		check(!call(side.epd, 0, job.size, 0, SCIF_RMA_SYNC), "copy");
		if (!i)
			start = rdmux_now();
	}
	return finish(side, start, job.count);
}

static double write_to(struct bare_job job)
{
	return copy(job, scif_writeto);
}

static double read_from(struct bare_job job)
{
	return copy(job, scif_readfrom);
}

const struct bare_measurement bare_measurements[] = {
	{ "scif_send", send_and_receive },
	{ "scif_mmap", through_mapping },
	{ "scif_writeto", write_to },
	{ "scif_readfrom", read_from },
	{ NULL, NULL },
};
