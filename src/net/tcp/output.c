/*
 * output.c: sending packets. Small ones gather in a buffer. A large payload goes to the socket from
 * where it lies, and only the part that the socket will not take is copied.
 */
#include <assert.h>

#include "net/tcp/private.h"
#include "util/iov.h"

/*
 * Notes that the socket answered @result when offered the buffer and @extra bytes after it.
 * Returns how many of those extra bytes are dealt with.
 */
static size_t account(struct rdmux_tcp *tcp, ssize_t result, size_t extra)
{
	struct rdmux_tcp_output *output = &tcp->output;
	size_t held = output->end - output->start;
	size_t sent = result > 0 ? result : 0;

	if (rdmux_unlikely(result < 0 && result != -EAGAIN)) {
		/* The receiving side reports it, after the packets that came before. */
		if (!atomic_load(&output->error))
			atomic_store(&output->error, result);
		shutdown(tcp->conn.fd, SHUT_RDWR);
		sent = held + extra;
	}
	output->refused = sent < held + extra;
	if (sent < held) {
		output->start += sent;
		return 0;
	}
	output->start = 0;
	output->end = 0;
	return sent - held;
}

static void publish(struct rdmux_tcp_output *output)
{
	rdmux_store(&output->waiting, output->end != 0);
}

bool rdmux_tcp_flush(struct rdmux_conn *conn)
{
	struct rdmux_tcp *tcp = rdmux_tcp_of(conn);
	struct rdmux_tcp_output *output = &tcp->output;

	if (!output->end)
		return true;
	account(tcp,
		rdmux_socket_send(conn->fd, output->bytes + output->start,
				  output->end - output->start),
		0);
	publish(output);
	return !output->end;
}

uint8_t *rdmux_tcp_reserve(struct rdmux_conn *conn, size_t length)
{
	struct rdmux_tcp_output *output = &rdmux_tcp_of(conn)->output;
	bool fits = output->end + RDMUX_TCP_PREFIX + length <= RDMUX_TCP_OUTPUT;

	assert(length <= RDMUX_TCP_PACKET_MAX);
	/* Behind a full socket a large packet would only be copied, so it waits where it is. */
	if ((!fits || (output->refused && length >= RDMUX_TCP_LARGE)) && !rdmux_tcp_flush(conn))
		return NULL;
	return output->bytes + output->end + RDMUX_TCP_PREFIX;
}

/* Offers the socket the buffer and then @payload. Returns how much of the payload it took. */
static size_t send_through(struct rdmux_tcp *tcp, const struct iovec *payload, unsigned count,
			   size_t length)
{
	struct rdmux_tcp_output *output = &tcp->output;
	struct iovec list[1 + RDMUX_CONN_IOV_MAX];

	assert(count <= RDMUX_CONN_IOV_MAX);
	list[0] = (struct iovec){ output->bytes + output->start, output->end - output->start };
	memcpy(list + 1, payload, count * sizeof(*payload));
	return account(tcp, rdmux_socket_send_list(tcp->conn.fd, list, 1 + count), length);
}

/* In units of the prefix. Anything that is still on its way counts as no idle time at all. */
static uint32_t idle_time(struct rdmux_tcp *tcp)
{
	uint64_t now = rdmux_coarse_now(), before = tcp->output.committed_at;

	tcp->output.committed_at = now;
	if (now - before < RDMUX_TCP_IDLE_UNIT || tcp->output.end)
		return 0;

	uint64_t units = rdmux_socket_idle_time(tcp->conn.fd) / RDMUX_TCP_IDLE_UNIT;

	return (uint32_t)RDMUX_MIN(units, UINT32_MAX >> RDMUX_TCP_LENGTH_BITS);
}

void rdmux_tcp_commit(struct rdmux_conn *conn, size_t head, const struct iovec *payload,
		      unsigned count)
{
	struct rdmux_tcp *tcp = rdmux_tcp_of(conn);
	struct rdmux_tcp_output *output = &tcp->output;
	size_t length = rdmux_iov_length(payload, count), taken = 0;
	uint32_t prefix = htole32((head + length) | idle_time(tcp) << RDMUX_TCP_LENGTH_BITS);

	memcpy(output->bytes + output->end, &prefix, sizeof(prefix));
	output->end += sizeof(prefix) + head;
	if (length >= RDMUX_TCP_LARGE)
		taken = send_through(tcp, payload, count, length);
	rdmux_iov_gather(payload, count, taken, output->bytes + output->end, length - taken);
	output->end += length - taken;
	publish(output);
	if (output->end >= RDMUX_TCP_BATCH && !output->refused)
		rdmux_tcp_flush(conn);
}
