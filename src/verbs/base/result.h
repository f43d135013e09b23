/* result.h: from -errno to the ways in which verbs calls fail. */
#ifndef RDMUX_VERBS_BASE_RESULT_H
#define RDMUX_VERBS_BASE_RESULT_H

#include <errno.h>
#include <stddef.h>

#include "util/log.h"

/* For calls that return 0 or an errno value. Many programs look at errno instead. */
static inline int rdmux_as_errno(int err)
{
	if (err)
		errno = -err;
	return -err;
}

/* For calls that return 0 or -1. */
static inline int rdmux_as_minus_one(int err)
{
	return rdmux_as_errno(err) ? -1 : 0;
}

/* For calls that return an object, when they fail. */
static inline void *rdmux_as_null(int err)
{
	errno = -err;
	return NULL;
}

/* rdmux_refusal for each of those. rdma_cm's calls return -1. */
#define rdmux_errno_refusal(error, ...) rdmux_as_errno(rdmux_refusal(error, __VA_ARGS__))
#define rdmux_cm_refusal(error, ...) rdmux_as_minus_one(rdmux_refusal(error, __VA_ARGS__))
#define rdmux_null_refusal(error, ...) rdmux_as_null(rdmux_refusal(error, __VA_ARGS__))

#endif
