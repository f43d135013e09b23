#include "scif/descriptor.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/stat.h>

#include "init/start.h"
#include "runtime/engine.h"
#include "runtime/hook.h"
#include "util/system.h"

#define CHUNK_SLOTS 256
#define CHUNKS 4096
#define DESCRIPTORS (CHUNK_SLOTS * CHUNKS)

/* A slot's state: these flags, and the number of calls that are using it. */
#define OPEN (1u << 31)
#define CLOSING (1u << 30)
#define SEVERED (1u << 29) /* closing, and a placeholder keeps the number */
#define USERS (SEVERED - 1)

/* Slots are never freed, so a thread may look at one without the lock. */
struct rdmux_scif_slot {
	_Alignas(RDMUX_CACHE_LINE) atomic_uint state;
	atomic_uint checked; /* the era in which the descriptor was last seen to be this endpoint */
	struct rdmux_scif_endpoint *_Atomic endpoint;
	int fd;
};

static struct rdmux_scif_slot *_Atomic chunks[CHUNKS];
static struct rdmux_hash_table by_inode;
static struct rdmux_list adrift = RDMUX_LIST_INIT(adrift);
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int cancel_state; /* of the lock's holder */

/* Changes with each new endpoint, which the program might dup over an old one, and with fork. */
static atomic_uint era;

/* Each new endpoint pays for looking at so many old ones, which may have been closed unseen. */
#define SWEEP_SHARE 16
static unsigned sweep_credit;

/* How often this thread has entered and not left. Only a handler finds any, asleep or awake. */
static RDMUX_PER_THREAD unsigned entered;

void rdmux_scif_lock(void)
{
	pthread_mutex_lock(&lock);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
}

void rdmux_scif_unlock(void)
{
	int state = cancel_state;

	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(state, NULL);
}

static struct rdmux_scif_slot *slot_of(int fd)
{
	struct rdmux_scif_slot *chunk =
		(unsigned)fd < DESCRIPTORS ? chunks[fd / CHUNK_SLOTS] : NULL;

	return chunk ? &chunk[fd % CHUNK_SLOTS] : NULL;
}

/* The first descriptor from @fd on whose slot has an endpoint, or -1. */
static int next_known(int fd)
{
	while (fd < DESCRIPTORS) {
		const struct rdmux_scif_slot *slot = slot_of(fd);

		if (slot && slot->endpoint)
			return fd;
		fd += slot ? 1 : CHUNK_SLOTS;
	}
	return -1;
}

/* The inode of the socket at @fd, or -errno. Unlike fstat, it waits for no file server. */
static int64_t inode_of(int fd)
{
	struct statx status;

	if (fd < 0)
		return -EBADF;
	if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &status))
		return -errno;
	return S_ISSOCK(status.stx_mode) ? (int64_t)status.stx_ino : -ENOTTY;
}

static bool has_inode(const struct rdmux_scif_endpoint *endpoint, int64_t inode)
{
	return endpoint->inode.key == (uint64_t)inode;
}

static int attach(struct rdmux_scif_endpoint *endpoint, int fd)
{
	if (fd >= DESCRIPTORS)
		return -EMFILE;
	if (!slot_of(fd)) {
		size_t size = CHUNK_SLOTS * sizeof(struct rdmux_scif_slot);
		struct rdmux_scif_slot *chunk = aligned_alloc(RDMUX_CACHE_LINE, size);

		if (!chunk)
			return -ENOMEM;
		chunks[fd / CHUNK_SLOTS] = memset(chunk, 0, size);
	}

	struct rdmux_scif_slot *slot = slot_of(fd);

	endpoint->descriptors++;
	rdmux_list_remove(&endpoint->node);
	slot->fd = fd;
	slot->endpoint = endpoint;
	slot->checked = era;
	atomic_fetch_or(&slot->state, OPEN);
	return 0;
}

static struct rdmux_scif_endpoint *endpoint_with(int64_t inode)
{
	struct rdmux_hash_entry *found = rdmux_hash_table_find(&by_inode, inode);

	return found ? rdmux_container_of(found, struct rdmux_scif_endpoint, inode) : NULL;
}

static void destroy(struct rdmux_scif_endpoint *endpoint)
{
	rdmux_list_remove(&endpoint->node);
	rdmux_hash_table_remove(&by_inode, &endpoint->inode);
	rdmux_scif_endpoint_destroy(endpoint);
}

static void attach_if_copy(int fd)
{
	const struct rdmux_scif_slot *slot = slot_of(fd);
	struct rdmux_scif_endpoint *endpoint =
		slot && slot->endpoint ? NULL : endpoint_with(inode_of(fd));

	if (!endpoint || endpoint->descriptors ||
	    (endpoint->stream && rdmux_stream_is_lingering(endpoint->stream, fd)))
		return;
	if (!attach(endpoint, fd) && endpoint->state == RDMUX_SCIF_LISTENING)
		rdmux_port_advertise(&endpoint->port);
}

/* Frees the endpoints that are adrift, unless the program has a copy that it has not shown us. */
static void settle_adrift(void)
{
	DIR *folder = rdmux_list_empty(&adrift) ? NULL : opendir("/proc/thread-self/fd");

	for (struct dirent *entry; folder && (entry = readdir(folder)); sweep_credit++)
		attach_if_copy((int)strtol(entry->d_name, NULL, 10));
	if (folder)
		closedir(folder);
	rdmux_list_for_each(node, &adrift)
		destroy(rdmux_container_of(node, struct rdmux_scif_endpoint, node));
}

/*
 * The slot's descriptor is no longer its endpoint. If a call is still using that, the program has
 * closed the descriptor under it, and the endpoint is never freed.
 */
static void detach(struct rdmux_scif_slot *slot)
{
	struct rdmux_scif_endpoint *endpoint = slot->endpoint;

	if (atomic_fetch_and(&slot->state, USERS) & USERS)
		endpoint->descriptors++;
	slot->endpoint = NULL;
	if (endpoint->state == RDMUX_SCIF_CONNECTED)
		rdmux_stream_note_close(endpoint->stream);
	if (!--endpoint->descriptors)
		rdmux_list_append(&adrift, &endpoint->node);
}

static bool holds_placeholder(const struct rdmux_scif_slot *slot, int64_t inode)
{
	return slot->state & SEVERED && inode == -ENOTTY;
}

static bool detach_if_stale(int fd, int64_t inode)
{
	struct rdmux_scif_slot *slot = slot_of(fd);
	bool stale = slot && slot->endpoint && !has_inode(slot->endpoint, inode) &&
		     !holds_placeholder(slot, inode);

	if (stale)
		detach(slot);
	return stale;
}

bool rdmux_scif_sweep(void)
{
	bool found = !rdmux_list_empty(&adrift);

	sweep_credit = 0;
	for (int fd = next_known(0); fd >= 0; fd = next_known(fd + 1)) {
		if (detach_if_stale(fd, inode_of(fd)))
			found = true;
		else
			sweep_credit++;
	}
	settle_adrift();
	return found;
}

/* Brings the slot of @fd up to date. 0 if it holds an endpoint. */
static int refresh(int fd)
{
	int64_t inode = inode_of(fd);
	struct rdmux_scif_slot *slot = slot_of(fd);

	if (detach_if_stale(fd, inode))
		settle_adrift();
	if (slot && slot->endpoint) {
		slot->checked = era;
		return 0;
	}
	if (inode < 0)
		return (int)inode;

	struct rdmux_scif_endpoint *endpoint = endpoint_with(inode);

	return endpoint ? attach(endpoint, fd) : -ENOTTY;
}

int rdmux_scif_install(struct rdmux_scif_endpoint *endpoint, int fd)
{
	if (fd < 0) {
		rdmux_scif_endpoint_destroy(endpoint);
		return fd;
	}

	int64_t inode = inode_of(fd);

	rdmux_scif_guard();
	era++;
	if (sweep_credit < SWEEP_SHARE)
		rdmux_scif_sweep();
	else
		sweep_credit -= SWEEP_SHARE;
	rdmux_list_init(&endpoint->node);
	detach_if_stale(fd, inode);
	rdmux_hash_table_add(&by_inode, &endpoint->inode, inode);

	int err = attach(endpoint, fd);

	if (err) {
		close(fd);
		destroy(endpoint);
		return err;
	}
	rdmux_scif_show(endpoint);
	return fd;
}

void rdmux_scif_set_state(const struct rdmux_scif_call *call, enum rdmux_scif_state state)
{
	int64_t inode = inode_of(call->fd);

	if (inode >= 0 && !has_inode(call->endpoint, inode)) {
		rdmux_hash_table_remove(&by_inode, &call->endpoint->inode);
		rdmux_hash_table_add(&by_inode, &call->endpoint->inode, inode);
		era++;
	}
	call->endpoint->state = state;
	rdmux_scif_show(call->endpoint);
}

/* False if @slot is not open. */
static inline bool enter_slot(struct rdmux_scif_call *call, struct rdmux_scif_slot *slot, int fd)
{
	unsigned state = slot ? slot->state : 0;

	do
		if (rdmux_unlikely(!(state & OPEN)))
			return false;
	while (!atomic_compare_exchange_weak(&slot->state, &state, state + 1));
	entered++;
	*call = (struct rdmux_scif_call){ .endpoint = slot->endpoint, .slot = slot, .fd = fd };
	if (rdmux_likely(call->endpoint))
		return true;
	rdmux_scif_leave(call);
	return false;
}

/* It cannot change the table, so for a copy that is new to us it borrows the original's slot. */
static RDMUX_COLD int enter_nested(struct rdmux_scif_call *call, int fd)
{
	struct rdmux_scif_slot *slot = slot_of(fd);
	int64_t inode = inode_of(fd);

	if (enter_slot(call, slot, fd)) {
		/* Another call may be putting a new socket behind the descriptor. */
		if (has_inode(call->endpoint, inode) || (slot->state & USERS) > 1)
			return 0;
		rdmux_scif_leave(call);
	}
	for (int known = next_known(0); inode >= 0 && known >= 0; known = next_known(known + 1)) {
		if (!enter_slot(call, slot_of(known), fd))
			continue;
		if (has_inode(call->endpoint, inode))
			return 0;
		rdmux_scif_leave(call);
	}
	/* A file at a number that was closed may be one that the call beneath has opened. */
	return inode < 0 || (slot && slot->state & CLOSING) ? -EBADF : -ENOTTY;
}

RDMUX_APART int rdmux_scif_enter(struct rdmux_scif_call *call, int fd)
{
	if (rdmux_is_nested())
		return enter_nested(call, fd);
	rdmux_scif_guard();

	int err = refresh(fd);

	if (!err)
		err = rdmux_engine_start(); /* we may be the child of a fork */
	if (!err && !enter_slot(call, slot_of(fd), fd))
		err = -EBADF;
	if (!err && call->endpoint->shown_by != rdmux_engine_identity()->generation)
		rdmux_scif_show(call->endpoint);
	return err;
}

int rdmux_scif_enter_quickly(struct rdmux_scif_call *call, int fd)
{
	struct rdmux_scif_slot *slot = slot_of(fd);

	if (rdmux_likely(slot && slot->checked == era && enter_slot(call, slot, fd)))
		return 0;
	return rdmux_scif_enter(call, fd);
}

bool rdmux_scif_is_severed(const struct rdmux_scif_call *call)
{
	return call->slot->state & SEVERED;
}

int rdmux_scif_explain_failure(const struct rdmux_scif_call *call, int err)
{
	bool nested = rdmux_is_nested();

	if (!nested)
		rdmux_scif_lock();

	int64_t inode = inode_of(call->fd);

	if (rdmux_scif_is_severed(call)) {
		err = -EBADF;
	} else if (!has_inode(call->endpoint, inode)) {
		err = inode < 0 ? (int)inode : -ENOTTY;
		era++;
	} else if (err == -ECONNRESET && rdmux_hooked_for(RDMUX_HOOK_FAULT) &&
		   call->endpoint->stream) {
		/* If it was injected, this makes it true, for the peer as well. */
		shutdown(call->fd, SHUT_RDWR);
		rdmux_stream_note_close(call->endpoint->stream);
	}
	if (!nested)
		rdmux_scif_unlock();
	return err;
}

/*
 * True if that was the socket's last descriptor in any process: the kernel then takes it out of an
 * epoll set. It saves looking through all descriptors for a copy.
 */
static bool close_and_see_it_go(int fd)
{
	RDMUX_SCOPED int set = epoll_create1(EPOLL_CLOEXEC);
	bool watched = !epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){ 0 });
	char path[48], text[256];

	close(fd);
	snprintf(path, sizeof(path), "/proc/thread-self/fdinfo/%d", set);
	return watched && rdmux_system_read_text(path, text, sizeof(text)) > 0 &&
	       !strstr(text, "tfd:");
}

static bool is_left_to_close(unsigned state)
{
	return (state & ~SEVERED) == CLOSING;
}

static RDMUX_COLD void finish_closing(struct rdmux_scif_slot *slot)
{
	rdmux_scif_guard();
	if (!is_left_to_close(slot->state))
		return;

	struct rdmux_scif_endpoint *endpoint = slot->endpoint;
	int64_t inode = inode_of(slot->fd);
	bool is_open = has_inode(endpoint, inode), is_held = holds_placeholder(slot, inode);

	if ((is_open || is_held) && endpoint->stream)
		rdmux_stream_prepare_close(endpoint->stream, slot->fd);
	if (endpoint->descriptors == 1)
		rdmux_port_unadvertise(&endpoint->port);
	if (is_held)
		close(slot->fd);

	bool gone = is_open && close_and_see_it_go(slot->fd);

	detach(slot);
	if (gone && !endpoint->descriptors)
		destroy(endpoint);
	else
		settle_adrift();
}

static void finish_closing_all(void)
{
	for (int fd = next_known(0); fd >= 0; fd = next_known(fd + 1))
		if (is_left_to_close(slot_of(fd)->state))
			finish_closing(slot_of(fd));
}

void rdmux_scif_leave(const struct rdmux_scif_call *call)
{
	bool is_last = is_left_to_close(atomic_fetch_sub(&call->slot->state, 1) - 1);

	entered--;
	if (rdmux_likely(!is_last))
		return;
	if (rdmux_is_nested())
		rdmux_nesting.deferred = finish_closing_all;
	else
		finish_closing(call->slot);
}

int64_t rdmux_scif_run(int fd, rdmux_scif_work *work, void *argument)
{
	int before = rdmux_scif_begin();
	struct rdmux_scif_call call;
	int64_t result = rdmux_scif_enter(&call, fd);

	if (result)
		return rdmux_scif_result(result, before);
	result = work(&call, argument);
	if (result < 0 && rdmux_scif_is_severed(&call))
		result = -EBADF;
	rdmux_scif_leave(&call);
	return rdmux_scif_result(result, before);
}

/*
 * A handler cannot wait for the calls beneath it, so it closes the socket under them. They find a
 * descriptor that gives EBADF and POLLNVAL, and whose number no other file can take meanwhile.
 */
static RDMUX_COLD void sever(const struct rdmux_scif_call *call)
{
	bool connected = call->endpoint->state == RDMUX_SCIF_CONNECTED;
	int placeholder = rdmux_system_open("/", O_PATH);

	call->slot->state |= SEVERED;
	if (connected)
		rdmux_stream_sever(call->endpoint->stream, call->fd);
	if (placeholder < 0 || dup3(placeholder, call->fd, O_CLOEXEC) < 0)
		shutdown(call->fd, SHUT_RDWR);
	rdmux_system_close(placeholder);
	if (connected)
		rdmux_stream_note_close(call->endpoint->stream);
}

static int begin_closing(const struct rdmux_scif_call *call)
{
	unsigned state = call->slot->state;

	if (call->slot->fd != call->fd)
		return -ENOTTY;
	do
		if (!(state & OPEN))
			return -EBADF;
	while (!atomic_compare_exchange_weak(&call->slot->state, &state, state ^ (OPEN | CLOSING)));
	if (call->endpoint->accepter == getpid())
		rdmux_port_stop(call->fd);
	if (entered > 1 || rdmux_is_nested())
		sever(call);
	return 0;
}

/* The descriptor goes when the last call that is using it leaves, or at once in a handler. */
int scif_close(scif_epd_t epd)
{
	int before = rdmux_scif_begin();
	struct rdmux_scif_call call;
	int err = rdmux_scif_enter(&call, epd);

	if (!err) {
		err = begin_closing(&call);
		rdmux_scif_leave(&call);
	}
	/* Such as an endpoint that came through exec. */
	if (err == -ENOTTY)
		err = (int)rdmux_system_result(close(epd));
	return rdmux_scif_result(err, before);
}

static void before_fork(void)
{
	rdmux_nesting_enter();
	rdmux_scif_lock();
}

static void after_fork(void)
{
	rdmux_scif_unlock();
	rdmux_nesting_leave();
}

/* The calls of other threads do not exist here. */
static void after_fork_in_child(void)
{
	era++;
	for (int fd = next_known(0); fd >= 0; fd = next_known(fd + 1)) {
		struct rdmux_scif_slot *slot = slot_of(fd);

		if (slot->state & CLOSING)
			close(fd);
		slot->state &= OPEN;
		pthread_mutex_init(&slot->endpoint->lock, NULL);
		slot->endpoint->is_waited = false;
	}
	after_fork();
}

/* After the engine's, so that a fork takes our lock before the engine's. */
static __attribute__((constructor)) void prepare(void)
{
	rdmux_hash_table_init(&by_inode);
	pthread_atfork(before_fork, after_fork, after_fork_in_child);
}
