#include "net/local.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "util/descriptor.h"
#include "util/settings.h"

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

union control {
	struct cmsghdr header;
	char room[CMSG_SPACE(RDMUX_LOCAL_FDS_MAX * sizeof(int))];
};

socklen_t rdmux_local_address(const char *name, struct sockaddr_un *address)
{
	size_t room = sizeof(address->sun_path) - 1;

	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };

	int length = snprintf(address->sun_path + 1, room, "rdmux/%u/%s/%s", geteuid(),
			      rdmux_settings()->fabric, name);

	return offsetof(struct sockaddr_un, sun_path) + 1 + RDMUX_MIN((size_t)length, room);
}

size_t rdmux_local_name_max(void)
{
	struct sockaddr_un address;

	/* Less one, for the NUL that ends a name while it is written. */
	return sizeof(address) - rdmux_local_address("", &address) - 1;
}

/* An abstract name has no permissions, so this check is all that keeps other users out. */
int rdmux_local_check_user(int fd, pid_t *pid_out)
{
	struct ucred peer;
	socklen_t length = sizeof(peer);

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length))
		return -errno;
	*pid_out = peer.pid;
	return peer.uid == geteuid() ? 0 : -EACCES;
}

/* Takes over @fd, which may be the error that came instead of one. */
static int check_user(int fd, pid_t *pid_out)
{
	int err = fd < 0 ? fd : rdmux_local_check_user(fd, pid_out);

	return err ? rdmux_descriptor_abandon(fd, err) : fd;
}

static int open_at(const char *name, bool listening)
{
	struct sockaddr_un address;
	socklen_t length = rdmux_local_address(name, &address);
	int fd = rdmux_descriptor_keep(socket(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0));

	if (fd < 0)
		return fd;
	if (listening ? bind(fd, (struct sockaddr *)&address, length) || listen(fd, SOMAXCONN)
		      : connect(fd, (struct sockaddr *)&address, length))
		return rdmux_descriptor_abandon(fd, -errno);
	return fd;
}

int rdmux_local_listen(const char *name)
{
	return open_at(name, true);
}

int rdmux_local_dial(const char *name, pid_t *pid_out)
{
	return check_user(open_at(name, false), pid_out);
}

int rdmux_local_accept(int listener, pid_t *pid_out)
{
	int fd = rdmux_descriptor_keep(accept4(listener, NULL, NULL, SOCKET_FLAGS));

	if (fd < 0)
		return fd;
	fd = check_user(fd, pid_out);
	return fd == -EACCES ? -EAGAIN : fd;
}

int rdmux_local_list(const char *prefix, void (*visit)(const char *name))
{
	/* The flags of a listening socket. Those it has accepted are listed under its name too. */
	static const char listening[] = " 00010000 ";
	struct sockaddr_un wanted;
	char line[256];
	FILE *table = fopen("/proc/thread-self/net/unix", "re");

	if (!table)
		return -errno;
	rdmux_local_address(prefix, &wanted);
	wanted.sun_path[0] = '@';

	size_t length = strlen(wanted.sun_path);

	while (fgets(line, sizeof(line), table)) {
		char *path = strchr(line, '@');

		line[strcspn(line, "\n")] = '\0';
		if (path && !strncmp(path, wanted.sun_path, length) && strstr(line, listening))
			visit(path + length - strlen(prefix));
	}
	fclose(table);
	return 0;
}

int rdmux_local_send(int fd, const void *bytes, size_t length, const int *fds, unsigned fd_count)
{
	struct iovec iov = { (void *)bytes, length };
	struct msghdr message = { .msg_iov = &iov, .msg_iovlen = 1 };
	union control control;

	if (fd_count) {
		memset(&control, 0, sizeof(control));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		control.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
		memcpy(control.room + CMSG_LEN(0), fds, fd_count * sizeof(int));
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
	}
	return sendmsg(fd, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

ssize_t rdmux_local_receive(int fd, void *bytes, size_t length, int *fds, unsigned fd_count)
{
	union control control;
	struct iovec iov = { bytes, length };
	/* The exact length, so that the kernel closes any descriptors beyond fd_count. */
	struct msghdr message = { .msg_iov = &iov,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = CMSG_LEN(fd_count * sizeof(int)) };
	ssize_t got = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);

	for (unsigned i = 0; i < fd_count; i++)
		fds[i] = -1;
	if (got < 0)
		return -errno;

	const struct cmsghdr *header = CMSG_FIRSTHDR(&message);

	if (fd_count && header && header->cmsg_type == SCM_RIGHTS)
		memcpy(fds, control.room + CMSG_LEN(0), header->cmsg_len - CMSG_LEN(0));
	for (unsigned i = 0; i < fd_count && fds[i] >= 0; i++)
		fds[i] = rdmux_descriptor_keep(fds[i]);
	return got;
}
