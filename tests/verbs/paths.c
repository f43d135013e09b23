/* paths.c: the two paths that the library stands in for, and no others. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "verbs/fixture/fixture.h"

#define NODE "/dev/infiniband/uverbs_rdmux0"
#define INTERFACES "/sys/class/infiniband/rdmux0/device/net/"

static void the_device_has_a_node_that_can_be_accessed(void **state)
{
	struct stat status;

	assert_string_equal(node_here()->context->device->dev_name, basename(NODE));
	assert_int_equal(stat(NODE, &status), 0);
	assert_true(S_ISCHR(status.st_mode));
	assert_int_equal(access(NODE, R_OK | W_OK), 0);
}

static void the_interfaces_are_those_of_the_namespace(void **state)
{
	DIR *folder = opendir(INTERFACES);
	struct statx status;
	bool has_loopback = false;

	assert_non_null(folder);
	for (const struct dirent *entry; (entry = readdir(folder));)
		has_loopback |= !strcmp(entry->d_name, "lo");
	closedir(folder);
	assert_true(has_loopback);
	assert_int_equal(statx(AT_FDCWD, INTERFACES, 0, STATX_TYPE, &status), 0);
	assert_true(S_ISDIR(status.stx_mode));
}

static void other_paths_fail_as_they_always_do(void **state)
{
	struct stat status;

	assert_int_equal(stat(NODE "1", &status), -1);
	assert_int_equal(errno, ENOENT);
	assert_int_equal(access("/dev/null/below", F_OK), -1);
	assert_int_equal(errno, ENOTDIR);
	assert_null(opendir("/dev/null"));
	assert_int_equal(errno, ENOTDIR);
	assert_null(opendir(""));
	assert_int_equal(errno, ENOENT);
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST(the_device_has_a_node_that_can_be_accessed),
		TEST(the_interfaces_are_those_of_the_namespace),
		TEST(other_paths_fail_as_they_always_do),
	};

	return run_tests_apart(tests, argv);
}
