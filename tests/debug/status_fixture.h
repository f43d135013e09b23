/* status_fixture.h: runs `rdmux status`, and looks things up in what it prints. */
#ifndef TESTS_DEBUG_STATUS_FIXTURE_H
#define TESTS_DEBUG_STATUS_FIXTURE_H

#include <jansson.h>
#include <sys/types.h>

/* All that the command prints with that option, which may be NULL. The caller frees it. */
char *status_output(const char *option);

/* The process in a new report, or NULL if it is not there. Valid until the next call. */
json_t *status_of(pid_t pid);

/* A @path is keys and indices with dots between them. What it names must exist. */
json_t *value_at(const json_t *object, const char *path);
#define integer_at(object, path) json_integer_value(value_at(object, path))
#define expect_integer(object, path, value) assert_int_equal(integer_at(object, path), value)
#define expect_count(object, path, count)                                                          \
	assert_int_equal(json_array_size(value_at(object, path)), count)

/* The string there contains @part. */
void expect_text(const json_t *object, const char *path, const char *part);

/* The first of the process's endpoints whose @key has that @value, or NULL. */
json_t *endpoint_with(const json_t *process, const char *key, const char *value);

#endif
