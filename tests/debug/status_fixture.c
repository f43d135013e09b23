#include "debug/status_fixture.h"

#include <setjmp.h>
#include <spawn.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

char *status_output(const char *option)
{
	char *words[] = { "rdmux", "status", (char *)option, NULL };
	int output = memfd_create("output", MFD_CLOEXEC), status;
	posix_spawn_file_actions_t actions;
	pid_t pid;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	assert_int_equal(posix_spawnp(&pid, words[0], &actions, NULL, words, environ), 0);
	posix_spawn_file_actions_destroy(&actions);
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, 0);

	off_t length = lseek(output, 0, SEEK_END);
	char *text = calloc(length + 1, 1);

	assert_int_equal(pread(output, text, length, 0), length);
	close(output);
	return text;
}

json_t *status_of(pid_t pid)
{
	static json_t *report;
	char *text = status_output("--json");
	json_error_t error;
	json_t *process;
	size_t index;

	json_decref(report);
	report = json_loads(text, 0, &error);
	free(text);
	if (!report)
		fail_msg("the report is not JSON: %s", error.text);
	json_array_foreach(value_at(report, "processes"), index, process)
		if (integer_at(process, "pid") == pid)
			return process;
	return NULL;
}

json_t *value_at(const json_t *object, const char *path)
{
	json_t *value = (json_t *)object;

	for (const char *key = path; *key;) {
		size_t length = strcspn(key, ".");

		value = json_is_array(value) ? json_array_get(value, strtoul(key, NULL, 10))
					     : json_object_getn(value, key, length);
		key += length + (key[length] == '.');
	}
	if (!value)
		fail_msg("there is no %s in %s", path, json_dumps(object, 0));
	return value;
}

void expect_text(const json_t *object, const char *path, const char *part)
{
	const char *text = json_string_value(value_at(object, path));

	if (!text || !strstr(text, part))
		fail_msg("%s is \"%s\", which lacks \"%s\"", path, text ? text : "", part);
}

json_t *endpoint_with(const json_t *process, const char *key, const char *value)
{
	json_t *endpoint;
	size_t index;

	json_array_foreach(value_at(process, "endpoints"), index, endpoint) {
		const char *text = json_string_value(value_at(endpoint, key));

		if (text && !strcmp(text, value))
			return endpoint;
	}
	return NULL;
}
