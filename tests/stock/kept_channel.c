/*
 * kept_channel.c: a preload under which an rdma_cm event channel is never destroyed.
 *
 * Debian 12's rping destroys its channel just before it exits, while a thread may be about to wait
 * on it again. That thread then ends the program with an error, on an adapter too.
 */
#include <rdma/rdma_cma.h>

#include "util/compiler.h"

RDMUX_API void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
}
