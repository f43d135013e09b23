/* key.h: the fabric's key, which rdmux_tcp_prepare reads once. Safe from any thread after that. */
#ifndef RDMUX_NET_TCP_KEY_H
#define RDMUX_NET_TCP_KEY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RDMUX_KEY_PROOF_BYTES 32

const char *rdmux_key_path(void);
void rdmux_key_prove(const void *message, size_t length, uint8_t proof[RDMUX_KEY_PROOF_BYTES]);
bool rdmux_key_verify(const void *message, size_t length,
		      const uint8_t proof[RDMUX_KEY_PROOF_BYTES]);

#endif
