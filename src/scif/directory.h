/*
 * directory.h: how one end learns of the other's windows, through the channel that carries its
 * copies. It sends a question, whose tag is an offset, and then reads the answer from a region.
 * A window's key is never used again, so an answer may be kept until the key is refused.
 */
#ifndef RDMUX_SCIF_DIRECTORY_H
#define RDMUX_SCIF_DIRECTORY_H

#include <stdint.h>

/* Windows have the keys above this. */
#define RDMUX_SCIF_ANSWER_KEY 1

/* A question's mark: the asker is about to map the window. */
#define RDMUX_SCIF_TO_MAP 1

/* Numbers are little-endian. */
struct rdmux_scif_answer {
	uint64_t asked; /* another process of the same end may have asked since */
	uint64_t key;   /* 0 if no window holds that offset */
	uint64_t offset, length, rights;
	/* From the offset on, the bytes that are adjacent in the page file. None if not shared. */
	uint64_t file_offset, file_length;
};

#endif
