/* socket.c: the limits of TCP over loopback, busy-polled, with one send() for each message. */
#include <err.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bare.h"
#include "util/clock.h"
#include "util/compiler.h"

/* The least that a stream's receiver asks for, so that the sender is what limits small messages. */
#define RECEIVE_BYTES 65536

struct connection {
	int near, far;
};

static struct connection connect_over_loopback(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	struct sockaddr *generic = (struct sockaddr *)&address;
	socklen_t length = sizeof(address);
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	struct connection ends = { .near = socket(AF_INET, SOCK_STREAM, 0) };
	int on = 1;

	if (bind(listener, generic, length) || listen(listener, 1) ||
	    getsockname(listener, generic, &length) || connect(ends.near, generic, length))
		err(1, "cannot connect over loopback");
	ends.far = accept(listener, NULL, NULL);
	if (setsockopt(ends.near, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) ||
	    setsockopt(ends.far, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)))
		err(1, "cannot set up the connection");
	close(listener);
	return ends;
}

static size_t bytes_moved(ssize_t result)
{
	if (!result)
		errx(1, "the peer hung up");
	if (result < 0 && errno != EAGAIN)
		err(1, "the connection failed");
	return result < 0 ? 0 : (size_t)result;
}

static void send_all(int end, const char *buffer, size_t size)
{
	for (size_t done = 0; done < size;)
		done += bytes_moved(send(end, buffer + done, size - done, MSG_DONTWAIT));
}

static void receive_all(int end, char *buffer, size_t size)
{
	for (size_t done = 0; done < size;)
		done += bytes_moved(recv(end, buffer + done, size - done, MSG_DONTWAIT));
}

double bare_socket_latency(struct bare_job job)
{
	struct connection ends = connect_over_loopback();
	bool is_peer = bare_fork_peer();
	char *buffer = bare_map(job.size, MAP_PRIVATE);

	if (is_peer) {
		for (uint64_t i = 0; i < job.count; i++) {
			send_all(ends.far, buffer, job.size);
			receive_all(ends.far, buffer, job.size);
		}
		send_all(ends.far, buffer, job.size);
		_exit(0);
	}
	receive_all(ends.near, buffer, job.size);

	uint64_t start = rdmux_now();

	for (uint64_t i = 0; i < job.count; i++) {
		send_all(ends.near, buffer, job.size);
		receive_all(ends.near, buffer, job.size);
	}
	return bare_seconds_since(start) / (double)(2 * job.count);
}

/* The peer sends one byte when it is ready, and one when all has arrived. */
double bare_socket_stream(struct bare_job job)
{
	struct connection ends = connect_over_loopback();
	bool is_peer = bare_fork_peer();
	size_t capacity = RDMUX_MAX(job.size, RECEIVE_BYTES);
	char *buffer = bare_map(capacity, MAP_PRIVATE);

	if (is_peer) {
		send_all(ends.far, buffer, 1);
		for (uint64_t left = job.size * job.count; left; left -= RDMUX_MIN(left, capacity))
			receive_all(ends.far, buffer, RDMUX_MIN(left, capacity));
		send_all(ends.far, buffer, 1);
		_exit(0);
	}
	receive_all(ends.near, buffer, 1);

	uint64_t start = rdmux_now();

	for (uint64_t i = 0; i < job.count; i++)
		send_all(ends.near, buffer, job.size);
	receive_all(ends.near, buffer, 1);
	return bare_seconds_since(start) / (double)job.count;
}
