/*
 * av_share.h: the memory of a named address vector, found by its name with nothing in the file
 * system. All who have it open hold one abstract socket, and hand that and the memory to whoever
 * of the same user connects. The name goes with the last of them.
 *
 * Threading: start the engine first, and hold no lock.
 */
#ifndef RDMUX_OFI_DOMAIN_AV_SHARE_H
#define RDMUX_OFI_DOMAIN_AV_SHARE_H

#include <stdbool.h>
#include <stddef.h>

struct ofi_av_share;

/*
 * Returns the memory's descriptor, which stays the share's, or -errno. *size is the size to make
 * it with, and becomes the size that it has.
 */
int ofi_av_share_open(const char *name, bool may_create, size_t *size,
		      struct ofi_av_share **share_out);
void ofi_av_share_close(struct ofi_av_share *share);

#endif
