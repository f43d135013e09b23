/*
 * av_share.c: the memory of a named address vector, found by its name with nothing in the file
 * system. All who have it open hold one abstract socket, and hand that and the memory to whoever
 * of the same user connects. The name goes with the last of them.
 */
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "net/local.h"
#include "ofi/domain/av.h"
#include "runtime/watch.h"
#include "util/descriptor.h"

/* Between a creator's bind and its listen, the name can be neither joined nor taken. */
#define ATTEMPTS 10000

struct ofi_av_share {
	struct rdmux_watch watch; /* of the listening socket */
	int memory;
};

/* What a holder hands out, with a message of one byte. */
enum {
	SOCKET,
	MEMORY,
	FD_COUNT
};

static void hand_out(struct rdmux_watch *watch, uint32_t events)
{
	struct ofi_av_share *share = rdmux_container_of(watch, struct ofi_av_share, watch);
	const int fds[FD_COUNT] = { [SOCKET] = watch->fd, [MEMORY] = share->memory };
	pid_t pid;
	int connection = rdmux_local_accept(watch->fd, &pid);

	if (connection < 0)
		return;
	rdmux_local_send(connection, "", 1, fds, FD_COUNT);
	rdmux_descriptor_close(connection);
}

static void close_socket(struct rdmux_watch *watch)
{
	rdmux_descriptor_close(watch->fd);
	watch->fd = -1;
}

static int join(struct ofi_av_share *share, const char *name)
{
	pid_t pid;
	int connection = rdmux_local_dial(name, &pid), fds[FD_COUNT], err;
	struct pollfd answer = { .fd = connection, .events = POLLIN };
	char byte;

	if (connection < 0)
		return connection == -ECONNREFUSED ? -ENOENT : connection;
	if (TEMP_FAILURE_RETRY(poll(&answer, 1, -1)) < 0) {
		err = -errno;
	} else if (rdmux_local_receive(connection, &byte, 1, fds, FD_COUNT) != 1) {
		err = -ENOENT;
	} else {
		share->watch.fd = fds[SOCKET];
		share->memory = fds[MEMORY];
		err = share->memory < 0 ? -EMFILE : 0;
	}
	rdmux_descriptor_close(connection);
	return err;
}

static int create(struct ofi_av_share *share, const char *name, size_t size)
{
	int listener = rdmux_local_listen(name);

	if (listener < 0)
		return listener;
	share->watch.fd = listener;
	share->memory = rdmux_descriptor_keep(memfd_create("rdmux-address-vector", MFD_CLOEXEC));
	if (share->memory < 0)
		return share->memory;
	return ftruncate(share->memory, (off_t)size) ? -errno : 0;
}

static int find(struct ofi_av_share *share, const char *text, bool may_create, size_t size)
{
	char name[sizeof(struct sockaddr_un)];
	size_t length = (size_t)snprintf(name, sizeof(name), "av/%s", text);
	int err = -EAGAIN;

	if (length > rdmux_local_name_max()) {
		rdmux_explain("fi_av_open: the address vector's name is %zu bytes too long",
			      length - rdmux_local_name_max());
		return -ENAMETOOLONG;
	}
	for (unsigned attempt = 0; (err == -EAGAIN || err == -EADDRINUSE) && attempt < ATTEMPTS;
	     attempt++) {
		rdmux_back_off(attempt);
		err = join(share, name);
		if (err == -ENOENT && may_create)
			err = create(share, name, size);
	}
	return err;
}

void ofi_av_share_close(struct ofi_av_share *share)
{
	rdmux_engine_guard();
	rdmux_watch_remove(&share->watch);
	close_socket(&share->watch);
	rdmux_descriptor_close(share->memory);
	free(share);
}

int ofi_av_share_open(const char *name, bool may_create, size_t *size,
		      struct ofi_av_share **share_out)
{
	struct ofi_av_share *share = malloc(sizeof(*share));
	struct stat status = { 0 };

	if (!share)
		return -ENOMEM;
	*share = (struct ofi_av_share){
		.watch = { .fd = -1, .ready = hand_out, .inherited = close_socket },
		.memory = -1,
	};
	rdmux_list_init(&share->watch.node);

	int err = find(share, name, may_create, *size);

	if (!err && fstat(share->memory, &status))
		err = -errno;
	if (!err) {
		rdmux_engine_guard();
		err = rdmux_watch_add(&share->watch, EPOLLIN);
	}
	if (err) {
		ofi_av_share_close(share);
		return err;
	}
	*size = (size_t)status.st_size;
	*share_out = share;
	return share->memory;
}
