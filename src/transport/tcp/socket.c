/* socket.c: making TCP sockets, and telling a silent host from a slow process. */
#include "transport/tcp/socket.h"

#include <netinet/tcp.h>
#include <stdbool.h>

#include "transport/address.h"
#include "util/clock.h"
#include "util/socket_address.h"

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44 /* Linux 6.15 */
#endif
#define RETRY_LIMIT_LEAST_MS 1000u
#define RETRY_LIMIT_MOST_MS 120000u

#define KEEPALIVE_IDLE_SECONDS 2
#define KEEPALIVE_INTERVAL_SECONDS 1
#define KEEPALIVE_PROBES 127 /* the kernel's limit */

/* A socket works without any of its options, so a kernel may lack one. */
static void set_option(int fd, int level, int option, int value)
{
	(void)setsockopt(fd, level, option, &value, sizeof(value));
}

static void tune(int fd)
{
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS);
	set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_SECONDS);
	set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_option(fd, IPPROTO_TCP, TCP_RTO_MAX_MS, RETRY_LIMIT_LEAST_MS);
}

static int open_for(const struct in6_addr *host, uint16_t port, union rdmux_socket_address *address)
{
	rdmux_socket_address_write(address, IN6_IS_ADDR_V4MAPPED(host) ? AF_INET : AF_INET6, host,
				   port);
	return rdmux_socket_result(
		socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static int close_failed(int fd)
{
	int err = -errno;

	rdmux_socket_close(fd);
	return err;
}

int rdmux_socket_listen(const struct in6_addr *host, uint16_t port)
{
	union rdmux_socket_address address;
	int fd = open_for(host, port, &address);

	if (fd < 0)
		return fd;
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	if (bind(fd, &address.any, sizeof(address)) || listen(fd, SOMAXCONN))
		return close_failed(fd);
	return fd;
}

int rdmux_socket_dial(const struct in6_addr *host, uint16_t port)
{
	union rdmux_socket_address address;
	int fd = open_for(host, port, &address);

	if (fd < 0)
		return fd;
	tune(fd);
	if (syscall(SYS_connect, fd, &address, sizeof(address)) && errno != EINPROGRESS)
		return close_failed(fd);
	return fd;
}

int rdmux_socket_accept(int listener, struct in6_addr *caller)
{
	union rdmux_socket_address address = { 0 };
	socklen_t length = sizeof(address);
	int fd = rdmux_socket_result(
		syscall(SYS_accept4, listener, &address, &length, SOCK_NONBLOCK | SOCK_CLOEXEC));

	if (fd < 0)
		return fd;
	tune(fd);
	if (!rdmux_host_from_socket(&address.any, caller))
		*caller = in6addr_any;
	return fd;
}

/*
 * Frequent retries end a short outage soon, but the kernel gives up after about fifteen of them.
 * Spacing them by a quarter of the outage so far leaves that decision to the caller.
 */
static void space_retries(int fd, struct rdmux_silence *silence, uint64_t outage)
{
	uint64_t quarter = RDMUX_MIN(outage / RDMUX_MILLISECOND / 4, RETRY_LIMIT_MOST_MS);
	unsigned limit = quarter > RETRY_LIMIT_LEAST_MS ? quarter : 0;

	if (limit != silence->retry_limit_ms)
		set_option(fd, IPPROTO_TCP, TCP_RTO_MAX_MS, RDMUX_MAX(limit, RETRY_LIMIT_LEAST_MS));
	silence->retry_limit_ms = limit;
}

/*
 * A stopped process's kernel still acknowledges data, keepalives and probes of its full window.
 * The time of the last acknowledgement does not say when the waiting began, since a link may
 * have been idle, so it only serves to start the count again.
 */
uint64_t rdmux_socket_silence(int fd, struct rdmux_silence *silence)
{
	struct tcp_info info = { 0 };
	socklen_t length = sizeof(info);
	uint64_t now = rdmux_now();

	(void)getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length);

	bool calling = info.tcpi_state == TCP_SYN_SENT;
	bool answered =
		!calling && info.tcpi_last_ack_recv * RDMUX_MILLISECOND < now - silence->since;

	if (!calling && !info.tcpi_unacked && !info.tcpi_probes)
		silence->since = 0;
	else if (!silence->since || answered)
		silence->since = now;

	uint64_t outage = silence->since ? now - silence->since : 0;

	space_retries(fd, silence, outage);
	return outage;
}
