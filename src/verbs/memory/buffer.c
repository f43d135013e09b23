/* buffer.c: memory that the device chooses, which recent rdma-core's own tools ask for. */
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "util/compiler.h"
#include "verbs/base/result.h"

struct ibv_buf {
	void *start;
	size_t size;
};

/* Older headers lack these. */
RDMUX_API void *ibv_alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **buf);
RDMUX_API void ibv_free_buf(struct ibv_buf *buf);
RDMUX_API struct ibv_mr *ibv_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buf, void *addr,
					size_t length, int access);

void *ibv_alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **buf)
{
	struct ibv_buf *made = malloc(sizeof(*made));

	if (!made)
		return NULL;
	made->start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	made->size = size;
	if (made->start == MAP_FAILED) {
		free(made);
		return NULL;
	}
	*buf = made;
	return made->start;
}

void ibv_free_buf(struct ibv_buf *buf)
{
	munmap(buf->start, buf->size);
	free(buf);
}

struct ibv_mr *ibv_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buf, void *addr, size_t length,
			      int access)
{
	size_t offset = (uintptr_t)addr - (uintptr_t)buf->start;

	if (offset > buf->size || length > buf->size - offset)
		return rdmux_null_refusal(
			EINVAL,
			"ibv_reg_buf_mr: the %zu bytes at %p are not within the buffer, which "
			"has %zu at %p",
			length, addr, buf->size, buf->start);
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}
