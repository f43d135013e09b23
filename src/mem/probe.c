/* probe.c: asks the kernel about a mapping without reading the list. */
#include "mem/mappings.h"

#include <sys/auxv.h>

#include "util/compiler.h"
#include "util/system.h"
#include "util/valgrind.h"

static uintptr_t page_of(uintptr_t address)
{
	return address - address % rdmux_system_page_size();
}

/*
 * Asks to grow the range where it is, by so much that it would run over the main stack. The kernel
 * refuses, with EFAULT if the range is not within one mapping.
 */
static bool is_one_mapping(uintptr_t start, uintptr_t end)
{
	size_t too_long = page_of(getauxval(AT_EXECFN));

	return end - start < too_long &&
	       syscall(SYS_mremap, start, end - start, too_long, 0L) == -1 &&
	       (errno == ENOMEM || errno == EAGAIN);
}

bool rdmux_probe_access(uintptr_t start, size_t length, bool writing)
{
	return !rdmux_system_advise(page_of(start), start - page_of(start) + length,
				    writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
}

bool rdmux_probes_work(void)
{
	static _Atomic enum {
		UNKNOWN,
		YES,
		NO
	} verdict;

	if (rdmux_unlikely(verdict == UNKNOWN)) {
		uintptr_t code = page_of((uintptr_t)rdmux_probes_work);
		uintptr_t data = page_of((uintptr_t)&verdict);
		size_t page = rdmux_system_page_size();
		bool work = !rdmux_under_valgrind() && rdmux_probe_access(data, page, true) &&
			    !rdmux_probe_access(code, page, true) &&
			    is_one_mapping(data, data + page) && !is_one_mapping(code, data + page);

		verdict = work ? YES : NO;
	}
	return verdict == YES;
}

uintptr_t rdmux_probe_end(uintptr_t page, uintptr_t limit)
{
	size_t size = rdmux_system_page_size(), step = size;
	uintptr_t end = page;

	if (is_one_mapping(page, limit))
		return limit;
	for (; step < limit - end && is_one_mapping(page, end + step); step *= 2)
		end += step;
	while ((step /= 2) >= size)
		if (step < limit - end && is_one_mapping(page, end + step))
			end += step;
	return end;
}

uintptr_t rdmux_probe_start(uintptr_t page)
{
	size_t size = rdmux_system_page_size(), step = size;
	uintptr_t start = page;

	for (; step <= start && is_one_mapping(start - step, page + size); step *= 2)
		start -= step;
	while ((step /= 2) >= size)
		if (step <= start && is_one_mapping(start - step, page + size))
			start -= step;
	return start;
}
