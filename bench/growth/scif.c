/* scif.c: many connections, many mapped windows, and a stream on a crowded core. */
#include <scif.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "growth/growth.h"
#include "require.h"
#include "util/clock.h"

#define READ_WRITE (SCIF_PROT_READ | SCIF_PROT_WRITE)
/* What SCIF holds for each direction. */
#define STREAM_BUFFER 4096

static scif_epd_t listen_at(struct scif_portID *address)
{
	scif_epd_t listener = scif_open();

	REQUIRE((address->port = scif_bind(listener, 0)) >= SCIF_PORT_RSVD);
	REQUIRE(!scif_listen(listener, 1) && scif_get_nodeIDs(NULL, 0, &address->node) > 0);
	return listener;
}

static scif_epd_t join(scif_epd_t listener, struct scif_portID address, bool is_peer)
{
	scif_epd_t epd = -1;

	if (is_peer)
		REQUIRE(!scif_accept(listener, &address, &epd, SCIF_ACCEPT_SYNC));
	else
		REQUIRE((epd = scif_open()) >= 0 && scif_connect(epd, &address) > 0);
	return epd;
}

static _Noreturn void wait_to_be_killed(void)
{
	for (;;)
		pause();
}

double growth_connect_and_close(struct bare_job job)
{
	growth_allow_descriptors();

	struct scif_portID address;
	scif_epd_t listener = listen_at(&address), *epds = calloc(job.count, sizeof(*epds));
	bool is_peer = bare_fork_peer();
	uint64_t start = rdmux_now();

	REQUIRE(epds);
	for (uint64_t i = 0; i < job.count; i++)
		epds[i] = join(listener, address, is_peer);
	if (is_peer)
		wait_to_be_killed();
	for (uint64_t i = 0; i < job.count; i++)
		REQUIRE(!scif_close(epds[i]));
	free(epds);
	return bare_seconds_since(start) / (double)job.count;
}

static void send_byte(scif_epd_t epd)
{
	REQUIRE(scif_send(epd, &(char){ 0 }, 1, SCIF_SEND_BLOCK) == 1);
}

static void await_byte(scif_epd_t epd)
{
	REQUIRE(scif_recv(epd, &(char){ 0 }, 1, SCIF_RECV_BLOCK) == 1);
}

/* The time is that of registering each window, and of the close while the peer maps them all. */
double growth_close_mapped(struct bare_job job)
{
	struct scif_portID address;
	scif_epd_t listener = listen_at(&address);
	bool is_peer = bare_fork_peer();
	scif_epd_t epd = join(listener, address, is_peer);
	size_t length = job.count * job.size;

	if (is_peer) {
		await_byte(epd);
		for (off_t at = 0; at < (off_t)length; at += (off_t)job.size)
			REQUIRE(scif_mmap(NULL, job.size, READ_WRITE, 0, epd, at) !=
				SCIF_MMAP_FAILED);
		send_byte(epd);
		wait_to_be_killed();
	}

	uint8_t *bytes = bare_map(length, MAP_PRIVATE);
	uint64_t start = rdmux_now();

	for (off_t at = 0; at < (off_t)length; at += (off_t)job.size)
		REQUIRE(scif_register(epd, bytes + at, job.size, at, READ_WRITE, SCIF_MAP_FIXED) ==
			at);

	double seconds = bare_seconds_since(start);

	send_byte(epd);
	await_byte(epd);
	start = rdmux_now();
	REQUIRE(!scif_close(epd));
	return (seconds + bare_seconds_since(start)) / (double)job.count;
}

/* Unlike bare_fork_peer, this leaves the child on our core. */
static bool fork_beside_us(void)
{
	pid_t child = fork();

	REQUIRE(child >= 0 && (child || !prctl(PR_SET_PDEATHSIG, SIGKILL)));
	return !child;
}

static void start_busy_process(void)
{
	if (fork_beside_us())
		for (;;)
			;
}

double growth_scif_stream(struct bare_job job)
{
	start_busy_process();

	struct scif_portID address;
	scif_epd_t listener = listen_at(&address);
	bool is_peer = fork_beside_us();
	scif_epd_t epd = join(listener, address, is_peer);
	uint8_t *bytes = bare_map(job.size, MAP_PRIVATE);
	uint64_t start = rdmux_now();

	while (is_peer && scif_send(epd, bytes, (int)job.size, SCIF_SEND_BLOCK) > 0)
		;
	if (is_peer)
		_exit(0);
	for (uint64_t i = 0; i < job.count; i++)
		REQUIRE(scif_recv(epd, bytes, (int)job.size, SCIF_RECV_BLOCK) == (int)job.size);
	return bare_seconds_since(start) / (double)job.count;
}

double growth_socket_stream(struct bare_job job)
{
	uint8_t *bytes = bare_map(job.size, MAP_PRIVATE);
	int ends[2];

	start_busy_process();
	REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	REQUIRE(!setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &(int){ STREAM_BUFFER }, sizeof(int)));
	if (fork_beside_us())
		for (;;)
			REQUIRE(send(ends[1], bytes, job.size, 0) > 0);

	uint64_t start = rdmux_now();

	for (uint64_t i = 0; i < job.count; i++)
		REQUIRE(recv(ends[0], bytes, job.size, MSG_WAITALL) == (ssize_t)job.size);
	return bare_seconds_since(start) / (double)job.count;
}
