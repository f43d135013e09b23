/*
 * scif.h: the Symmetric Communications Interface, as rdmux provides it.
 *
 * Two endpoints connect like sockets. Each can then send bytes, and open windows on its memory
 * that the other copies to, copies from, or maps.
 *
 * A call that fails returns -1 and sets errno. Every call may come from any thread.
 * Build with `pkg-config --cflags --libs rdmux-scif`.
 */
#ifndef __SCIF_H__
#define __SCIF_H__

/* Programs count on getting all of these from here. */
#include <errno.h>
#include <poll.h>
#include <stdint.h>
#include <sys/select.h>
#include <sys/types.h>
#include <unistd.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An endpoint is a file descriptor, which poll, select, epoll, dup and close accept. */
typedef int scif_epd_t;

struct scif_portID {
	uint16_t node; /* 0 is the host */
	uint16_t port; /* each node has its own */
};

struct scif_pollepd {
	scif_epd_t epd;
	short events;
	short revents;
};

#define SCIF_OPEN_FAILED ((scif_epd_t)-1)
#define SCIF_REGISTER_FAILED ((off_t)-1)
#define SCIF_MMAP_FAILED ((void *)-1)

#define SCIF_ACCEPT_SYNC 1
#define SCIF_SEND_BLOCK 1
#define SCIF_RECV_BLOCK 1

enum {
	SCIF_PROT_READ = 0x1,
	SCIF_PROT_WRITE = 0x2
};

enum {
	SCIF_MAP_FIXED = 0x10,
	SCIF_MAP_KERNEL = 0x20 /* always refused */
};

enum {
	SCIF_FENCE_INIT_SELF = 0x1,
	SCIF_FENCE_INIT_PEER = 0x2,
	SCIF_FENCE_RAS_SELF = 0x4, /* always refused */
	SCIF_FENCE_RAS_PEER = 0x8, /* always refused */
	SCIF_SIGNAL_LOCAL = 0x10,
	SCIF_SIGNAL_REMOTE = 0x20
};

/* Every copy is made by the CPU and is complete on return, so the first three change nothing. */
#define SCIF_RMA_USECPU 0x1
#define SCIF_RMA_USECACHE 0x2
#define SCIF_RMA_SYNC 0x4
/* The last 64-byte line of the range becomes visible after all the rest. */
#define SCIF_RMA_ORDERED 0x8

#define SCIF_POLLIN POLLIN
#define SCIF_POLLOUT POLLOUT
#define SCIF_POLLERR POLLERR
#define SCIF_POLLHUP POLLHUP
#define SCIF_POLLNVAL POLLNVAL

/* Binding a port below this needs privilege. */
#define SCIF_ADMIN_PORT_END 1024
/* Ports below this are never chosen automatically. */
#define SCIF_PORT_RSVD 1088

/* Older spellings. */
#define ACCEPT_SYNC SCIF_ACCEPT_SYNC
#define SEND_BLOCK SCIF_SEND_BLOCK
#define RECV_BLOCK SCIF_RECV_BLOCK
#define portID scif_portID
typedef struct scif_portID portID_t;

/* A new endpoint, which is closed on exec. */
scif_epd_t scif_open(void);

/* The peer can still read what was sent, and mappings stay valid on both sides. */
int scif_close(scif_epd_t epd);

/* Takes port pn, or for 0 the lowest free one. Returns the port. A taken port is EINVAL. */
int scif_bind(scif_epd_t epd, uint16_t pn);

/* Lets exactly backlog requests wait on a bound endpoint. */
int scif_listen(scif_epd_t epd, int backlog);

/*
 * Waits until dst accepts, and returns the local port. After ECONNREFUSED it may be called again.
 * With O_NONBLOCK it fails with EINPROGRESS: wait for POLLOUT, and call again for the outcome.
 */
int scif_connect(scif_epd_t epd, struct scif_portID *dst);

/* Takes the oldest request. Without SCIF_ACCEPT_SYNC it fails with EAGAIN if there is none. */
int scif_accept(scif_epd_t epd, struct scif_portID *peer, scif_epd_t *newepd, int flags);

/*
 * The byte stream. Both return the number of bytes moved. With the blocking flag that is len,
 * unless a signal or the peer's end cuts it short; without, it may be 0. The end is ECONNRESET.
 */
int scif_send(scif_epd_t epd, void *msg, int len, int flags);
int scif_recv(scif_epd_t epd, void *msg, int len, int flags);

/*
 * Opens a window on whole pages, and returns the offset by which both ends name it: with
 * SCIF_MAP_FIXED, the one given. The window keeps the pages whatever is later mapped at addr.
 */
off_t scif_register(scif_epd_t epd, void *addr, size_t len, off_t offset, int prot_flags,
		    int map_flags);

/* Closes the whole, adjacent windows that make up the range. */
int scif_unregister(scif_epd_t epd, off_t offset, size_t len);

/* Maps the peer's windows as shared memory. The peer must be on this host. */
void *scif_mmap(void *addr, size_t len, int prot_flags, int map_flags, scif_epd_t epd,
		off_t offset);
int scif_munmap(void *addr, size_t len);

/*
 * Copies between the peer's windows at roffset and our own at loffset, or any memory at addr.
 * All return 0. A range outside the windows is ENXIO, and one that they forbid is EPERM.
 */
int scif_readfrom(scif_epd_t epd, off_t loffset, size_t len, off_t roffset, int rma_flags);
int scif_writeto(scif_epd_t epd, off_t loffset, size_t len, off_t roffset, int rma_flags);
int scif_vreadfrom(scif_epd_t epd, void *addr, size_t len, off_t roffset, int rma_flags);
int scif_vwriteto(scif_epd_t epd, void *addr, size_t len, off_t roffset, int rma_flags);

/* Marks the copies that one end has made so far, and waits for the marked ones. */
int scif_fence_mark(scif_epd_t epd, int flags, int *mark);
int scif_fence_wait(scif_epd_t epd, int mark);

/* After those copies, stores lval at loff in our windows, rval at roff in the peer's, or both. */
int scif_fence_signal(scif_epd_t epd, off_t loff, uint64_t lval, off_t roff, uint64_t rval,
		      int flags);

/* Stores up to len node numbers, and our own in *self. Returns how many nodes there are. */
int scif_get_nodeIDs(uint16_t *nodes, int len, uint16_t *self);

/* Returns epd. */
int scif_get_fd(scif_epd_t epd);

/* Like poll, and for any descriptors. The timeout is in milliseconds; negative is none. */
int scif_poll(struct scif_pollepd *epds, unsigned int nepds, long timeout);

/* The ports of well-known services, which get no special treatment. */
#define SCIF_COI_PORT_0 40
#define SCIF_COI_PORT_1 41
#define SCIF_COI_PORT_2 42
#define SCIF_COI_PORT_3 43
#define SCIF_COI_PORT_4 44
#define SCIF_COI_PORT_5 45
#define SCIF_COI_PORT_6 46
#define SCIF_COI_PORT_7 47
#define SCIF_COI_PORT_8 48
#define SCIF_COI_PORT_9 49

#define SCIF_OFED_PORT_0 60
#define SCIF_OFED_PORT_1 61
#define SCIF_OFED_PORT_2 62
#define SCIF_OFED_PORT_3 63
#define SCIF_OFED_PORT_4 64
#define SCIF_OFED_PORT_5 65
#define SCIF_OFED_PORT_6 66
#define SCIF_OFED_PORT_7 67
#define SCIF_OFED_PORT_8 68
#define SCIF_OFED_PORT_9 69

#define SCIF_NETDEV_PORT_0 80
#define SCIF_NETDEV_PORT_1 81
#define SCIF_NETDEV_PORT_2 82
#define SCIF_NETDEV_PORT_3 83
#define SCIF_NETDEV_PORT_4 84
#define SCIF_NETDEV_PORT_5 85
#define SCIF_NETDEV_PORT_6 86
#define SCIF_NETDEV_PORT_7 87
#define SCIF_NETDEV_PORT_8 88
#define SCIF_NETDEV_PORT_9 89

#define SCIF_RAS_PORT_0 100
#define SCIF_RAS_PORT_1 101
#define SCIF_RAS_PORT_2 102
#define SCIF_RAS_PORT_3 103
#define SCIF_RAS_PORT_4 104
#define SCIF_RAS_PORT_5 105
#define SCIF_RAS_PORT_6 106
#define SCIF_RAS_PORT_7 107
#define SCIF_RAS_PORT_8 108
#define SCIF_RAS_PORT_9 109

#define SCIF_PM_PORT_0 120
#define SCIF_PM_PORT_1 121
#define SCIF_PM_PORT_2 122
#define SCIF_PM_PORT_3 123
#define SCIF_PM_PORT_4 124
#define SCIF_PM_PORT_5 125
#define SCIF_PM_PORT_6 126
#define SCIF_PM_PORT_7 127
#define SCIF_PM_PORT_8 128
#define SCIF_PM_PORT_9 129

#define SCIF_BT_PORT_0 130
#define SCIF_BT_PORT_1 131
#define SCIF_BT_PORT_2 132
#define SCIF_BT_PORT_3 133
#define SCIF_BT_PORT_4 134
#define SCIF_BT_PORT_5 135
#define SCIF_BT_PORT_6 136
#define SCIF_BT_PORT_7 137
#define SCIF_BT_PORT_8 138
#define SCIF_BT_PORT_9 139

#define SCIF_MYO_PORT_0 1025
#define SCIF_MYO_PORT_1 1026
#define SCIF_MYO_PORT_2 1027
#define SCIF_MYO_PORT_3 1028
#define SCIF_MYO_PORT_4 1029
#define SCIF_MYO_PORT_5 1030
#define SCIF_MYO_PORT_6 1031
#define SCIF_MYO_PORT_7 1032
#define SCIF_MYO_PORT_8 1033
#define SCIF_MYO_PORT_9 1034

#define SCIF_ST_PORT_0 1044
#define SCIF_ST_PORT_1 1045
#define SCIF_ST_PORT_2 1046
#define SCIF_ST_PORT_3 1047
#define SCIF_ST_PORT_4 1048
#define SCIF_ST_PORT_5 1049
#define SCIF_ST_PORT_6 1050
#define SCIF_ST_PORT_7 1051
#define SCIF_ST_PORT_8 1052
#define SCIF_ST_PORT_9 1053

#define MPSSD_MONRECV 160
#define MIC_NOTIFY 161
#define MPSSD_CRED 162
#define MPSSD_MONSEND 163
#define MPSSD_MICCTRL 164
#define MPSSD_RESV5 165
#define MPSSD_RESV6 166
#define MPSSD_RESV7 167
#define MPSSD_RESV8 168
#define MPSSD_RESV9 169
#define SCIF_COSM_LISTEN_PORT 201

#ifdef __cplusplus
}
#endif

#endif
