/* key.c: finds, makes and reads the key file. The key is the SHA-256 hash of its text. */
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <pwd.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "net/tcp/handshake.h"
#include "net/tcp/tcp.h"
#include "util/log.h"
#include "util/settings.h"
#include "util/system.h"

#define TEXT_MIN 16
#define TEXT_MAX 4096

static_assert(crypto_auth_BYTES == RDMUX_KEY_PROOF_BYTES, "a proof is one authenticator");
static_assert(crypto_auth_KEYBYTES == crypto_hash_sha256_BYTES, "a key is one hash");

static pthread_once_t prepared = PTHREAD_ONCE_INIT;
static int prepare_error;
static char path[PATH_MAX];
uint8_t rdmux_fabric_key[crypto_auth_KEYBYTES];
const char *const rdmux_fabric_key_path = path;

static int choose_path(const struct rdmux_settings *settings)
{
	const char *config = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
	struct passwd entry, *user = NULL;
	char strings[1024];
	int length;

	if (settings->key) {
		length = snprintf(path, sizeof(path), "%s", settings->key);
	} else if (config && config[0] == '/') {
		length = snprintf(path, sizeof(path), "%s/rdmux/%s.key", config, settings->fabric);
	} else {
		if (!home || !home[0]) {
			getpwuid_r(geteuid(), &entry, strings, sizeof(strings), &user);
			home = user ? user->pw_dir : NULL;
		}
		if (!home) {
			rdmux_complain("there is no home folder to keep a key in; use --key FILE");
			return -ENOENT;
		}
		length = snprintf(path, sizeof(path), "%s/.config/rdmux/%s.key", home,
				  settings->fabric);
	}
	if (length < (int)sizeof(path))
		return 0;
	rdmux_complain("the name of the key file is too long; use --key FILE");
	return -ENAMETOOLONG;
}

static int make_folders(void)
{
	for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		int err = mkdir(path, 0700) && errno != EEXIST ? -errno : 0;

		*slash = '/';
		if (err)
			return err;
	}
	return 0;
}

/* The file gets its name only when it is complete, and the first of several makers wins. */
static int make_file(void)
{
	char draft[sizeof(path) + sizeof(".XXXXXX")], text[2 * crypto_auth_KEYBYTES + 1];
	uint8_t secret[crypto_auth_KEYBYTES];
	int err = make_folders();

	if (err)
		return err;
	snprintf(draft, sizeof(draft), "%s.XXXXXX", path);

	RDMUX_SCOPED int fd = mkostemp(draft, O_CLOEXEC);

	if (fd < 0)
		return -errno;
	randombytes_buf(secret, sizeof(secret));
	sodium_bin2hex(text, sizeof(text), secret, sizeof(secret));
	if (dprintf(fd, "%s\n", text) < 0 || fsync(fd) || (link(draft, path) && errno != EEXIST))
		err = -errno;
	sodium_memzero(secret, sizeof(secret));
	sodium_memzero(text, sizeof(text));
	unlink(draft);
	return err;
}

/* Returns NULL, or what is wrong with the file. */
static const char *read_key(int fd)
{
	uint8_t text[TEXT_MAX];
	struct stat status;

	if (fstat(fd, &status) || !S_ISREG(status.st_mode))
		return "it is not a regular file";
	if (status.st_mode & (S_IRWXG | S_IRWXO))
		return "other users have access to it; run chmod 600 on it";
	if (status.st_uid != geteuid() && status.st_uid != 0)
		return "it belongs to another user";
	if (status.st_size > TEXT_MAX)
		return "it is longer than 4096 bytes";

	ssize_t length = read(fd, text, sizeof(text));

	if (length < 0)
		return strerror(errno);
	while (length && (text[length - 1] == '\n' || text[length - 1] == '\r'))
		length--;
	crypto_hash_sha256(rdmux_fabric_key, text, length);
	sodium_memzero(text, sizeof(text));
	return length < TEXT_MIN ? "it is shorter than 16 bytes; remove it to get a new one" : NULL;
}

static int load(void)
{
	const struct rdmux_settings *settings = rdmux_settings();

	if (!settings)
		return -EINVAL;
	if (sodium_init() < 0) {
		rdmux_complain("libsodium cannot start");
		return -EIO;
	}

	int err = choose_path(settings);

	if (err)
		return err;

	if (stat(path, &(struct stat){ 0 }) && errno == ENOENT) {
		err = make_file();
		if (err) {
			rdmux_complain("cannot make the key file %s: %s; name another with --key",
				       path, strerror(-err));
			return err;
		}
	}

	/* Without O_NONBLOCK a FIFO would keep us waiting. */
	RDMUX_SCOPED int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	const char *fault = fd < 0 ? strerror(errno) : read_key(fd);

	if (!fault)
		return 0;
	rdmux_complain("cannot use the key file %s: %s", path, fault);
	return -EACCES;
}

static void prepare(void)
{
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	prepare_error = load();
	pthread_setcancelstate(cancel_state, NULL);
}

int rdmux_tcp_prepare(void)
{
	pthread_once(&prepared, prepare);
	return prepare_error;
}
