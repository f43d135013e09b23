#include "ofi/domain/av_share.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "engine/engine.h"
#include "engine/progress/watch.h"
#include "util/lock.h"
#include "util/log.h"
#include "util/settings.h"

/* Between a creator's bind and its listen, the name can be neither joined nor taken. */
#define ATTEMPTS 10000

struct ofi_av_share {
	struct rdmux_watch watch; /* of the listening socket */
	int memory;
};

struct socket_name {
	struct sockaddr_un address;
	socklen_t length;
};

/* One byte that carries the socket and the memory. */
struct parcel {
	struct msghdr message;
	struct iovec iov;
	char byte;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(2 * sizeof(int))];
};

static void parcel_init(struct parcel *parcel)
{
	*parcel = (struct parcel){
		.message = { .msg_iov = &parcel->iov,
			     .msg_iovlen = 1,
			     .msg_control = parcel->control,
			     .msg_controllen = sizeof(parcel->control) },
		.iov = { &parcel->byte, 1 },
	};
}

static bool is_our_user(int connection)
{
	struct ucred peer;
	socklen_t length = sizeof(peer);

	return !getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &length) &&
	       peer.uid == geteuid();
}

static void hand_out(struct rdmux_watch *watch, uint32_t events)
{
	struct ofi_av_share *share = rdmux_container_of(watch, struct ofi_av_share, watch);
	int fds[] = { watch->fd, share->memory };
	int connection = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	struct parcel parcel;

	if (connection < 0)
		return;
	parcel_init(&parcel);

	struct cmsghdr *header = CMSG_FIRSTHDR(&parcel.message);

	header->cmsg_len = CMSG_LEN(sizeof(fds));
	header->cmsg_level = SOL_SOCKET;
	header->cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(header), fds, sizeof(fds));
	if (is_our_user(connection))
		sendmsg(connection, &parcel.message, MSG_NOSIGNAL);
	close(connection);
}

static void close_socket(struct rdmux_watch *watch)
{
	if (watch->fd >= 0)
		close(watch->fd);
	watch->fd = -1;
}

static int receive(struct ofi_av_share *share, int connection)
{
	struct parcel parcel;
	int fds[2];

	if (!is_our_user(connection))
		return -EACCES;
	parcel_init(&parcel);
	if (TEMP_FAILURE_RETRY(recvmsg(connection, &parcel.message, MSG_CMSG_CLOEXEC)) != 1)
		return -ENOENT;

	const struct cmsghdr *header = CMSG_FIRSTHDR(&parcel.message);

	if (!header || header->cmsg_len != CMSG_LEN(sizeof(fds)))
		return -EMFILE;
	memcpy(fds, CMSG_DATA(header), sizeof(fds));
	share->watch.fd = fds[0];
	share->memory = fds[1];
	return 0;
}

static int join(struct ofi_av_share *share, const struct socket_name *name)
{
	int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (connection < 0)
		return -errno;

	int err = connect(connection, (const struct sockaddr *)&name->address, name->length)
			  ? -ENOENT
			  : receive(share, connection);

	close(connection);
	return err;
}

static int create(struct ofi_av_share *share, const struct socket_name *name, size_t size)
{
	share->watch.fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (share->watch.fd < 0 ||
	    bind(share->watch.fd, (const struct sockaddr *)&name->address, name->length) ||
	    listen(share->watch.fd, SOMAXCONN)) {
		int err = -errno;

		close_socket(&share->watch);
		return err;
	}
	share->memory = memfd_create("rdmux-address-vector", MFD_CLOEXEC);
	return share->memory < 0 || ftruncate(share->memory, (off_t)size) ? -errno : 0;
}

static int find(struct ofi_av_share *share, const char *text, bool may_create, size_t size)
{
	struct socket_name name = { .address.sun_family = AF_UNIX };
	size_t room = sizeof(name.address.sun_path) - 1;
	size_t length = (size_t)snprintf(name.address.sun_path + 1, room, "rdmux/%u/%s/av/%s",
					 geteuid(), rdmux_settings()->fabric, text);
	int err = -EADDRINUSE;

	if (length >= room) {
		rdmux_explain("fi_av_open: the address vector's name is %zu bytes too long",
			      length - room + 1);
		return -ENAMETOOLONG;
	}
	name.length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
	for (unsigned attempt = 0; err == -EADDRINUSE && attempt < ATTEMPTS; attempt++) {
		rdmux_back_off(attempt);
		err = join(share, &name);
		if (err == -ENOENT && may_create)
			err = create(share, &name, size);
	}
	return err;
}

static void share_free(struct ofi_av_share *share)
{
	close_socket(&share->watch);
	if (share->memory >= 0)
		close(share->memory);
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

	int err = find(share, name, may_create, *size);

	if (!err && fstat(share->memory, &status))
		err = -errno;
	if (!err) {
		rdmux_engine_lock();
		err = rdmux_watch_add(&share->watch, EPOLLIN);
		rdmux_engine_unlock();
	}
	if (err) {
		share_free(share);
		return err;
	}
	*size = (size_t)status.st_size;
	*share_out = share;
	return share->memory;
}

void ofi_av_share_close(struct ofi_av_share *share)
{
	rdmux_engine_lock();
	rdmux_watch_remove(&share->watch);
	rdmux_engine_unlock();
	share_free(share);
}
