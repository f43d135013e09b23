/*
 * objects.h: for --leaks, the objects that the program has made and not destroyed.
 * Threading: safe from any thread, with any locks held. Without the option these do nothing.
 */
#ifndef RDMUX_DEBUG_CHECK_OBJECTS_H
#define RDMUX_DEBUG_CHECK_OBJECTS_H

#include <stdbool.h>

#include "util/compiler.h"

/* @object is only an identity. The texts are static: "a CQ", "ibv_create_cq". */
RDMUX_API void rdmux_object_made(const void *object, const char *kind, const char *call);
/* Harmless for an object that is not known. */
RDMUX_API void rdmux_object_gone(const void *object);

bool rdmux_objects_remain(void);
void rdmux_objects_list(void);

#endif
