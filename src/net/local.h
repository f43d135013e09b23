/*
 * local.h: abstract Unix sockets of this user and fabric. They keep message boundaries, never
 * block, close on exec and leave nothing behind. Safe from any thread; errors are -errno.
 */
#ifndef RDMUX_NET_LOCAL_H
#define RDMUX_NET_LOCAL_H

#include <stddef.h>
#include <sys/socket.h>
#include <sys/types.h>
#include <sys/un.h>

#include "util/compiler.h"

#define RDMUX_LOCAL_FDS_MAX 8

/* The length of the longest name that this user and fabric leave room for. */
RDMUX_API size_t rdmux_local_name_max(void);

/* -EADDRINUSE if the name is taken. */
RDMUX_API int rdmux_local_listen(const char *name);

/* -ECONNREFUSED if nobody has the name, -EACCES if another user does. */
RDMUX_API int rdmux_local_dial(const char *name, pid_t *pid_out);

/* Hangs up on other users. -EAGAIN if nobody waits. */
RDMUX_API int rdmux_local_accept(int listener, pid_t *pid_out);

/* Calls @visit for each name that starts with @prefix and is listened on, by whichever user. */
int rdmux_local_list(const char *prefix, void (*visit)(const char *name));

RDMUX_API int rdmux_local_send(int fd, const void *bytes, size_t length, const int *fds,
			       unsigned fd_count);

/* The message's length, 0 at a hang-up. Each of @fds that no descriptor came for is negative. */
RDMUX_API ssize_t rdmux_local_receive(int fd, void *bytes, size_t length, int *fds,
				      unsigned fd_count);

/* For sockets of another type: a name's address and its length, and -EACCES for another user. */
socklen_t rdmux_local_address(const char *name, struct sockaddr_un *address);
int rdmux_local_check_user(int fd, pid_t *pid_out);

#endif
