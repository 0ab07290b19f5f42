// SPDX-License-Identifier: GPL-2.0
/* Mounts a second file system in the fixture. Each kind has a file f and a directory sub. */
#include "records.h"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>

/* From <xfs/xfs_fs.h>, which few machines have. */
struct handle_request {
	__u32 fd;
	const char *path;
	__u32 open_flags;
	void *in;
	__u32 in_size;
	void *out;
	__u32 *out_size;
};

struct attr_change {
	__u32 operation;
	__s32 error;
	const char *name;
	const void *value;
	__u32 size, flags;
};

struct attr_request {
	struct handle_request file;
	__u32 count;
	struct attr_change *changes;
};

#define PATH_TO_HANDLE		_IOWR('X', 105, struct handle_request)
#define ATTRMULTI_BY_HANDLE	_IOW('X', 123, struct attr_request)
#define ATTR_SET		2
#define ATTR_SECURE		0x8

/* A device has what the last case left. */
static void populate(const char *path)
{
	int top = check(open(path, O_PATH), path);

	unlinkat(top, "f", 0);
	unlinkat(top, "hard", 0);
	unlinkat(top, "sub", AT_REMOVEDIR);
	check(mknodat(top, "f", S_IFREG | 0666, 0), path);
	check(mkdirat(top, "sub", 0777), path);
	close(top);
}

static int mount_plain(const char *source, const char *type, bool first)
{
	if (!source)
		return -ENODEV;
	if (mount(source, ATTACHED, type, MS_NOATIME, NULL))
		return -errno;
	if (first)
		populate(ATTACHED);
	return 0;
}

static int mount_overlay(void)
{
	static const char layers[] = "lowerdir=lower,upperdir=upper,workdir=work";

	if (!mkdir("lower", 0777))
		populate("lower");
	mkdir("upper", 0777);
	mkdir("work", 0777);
	return mount("overlay", ATTACHED, "overlay", MS_NOATIME, layers) ? -errno : 0;
}

/* Replace a string throughout a device, behind the file system's back. */
void overwrite(int device, const char *old, const char *new)
{
	size_t size = check(lseek(device, 0, SEEK_END), "the device's size");
	char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, device, 0);

	if (start == MAP_FAILED || strlen(old) != strlen(new))
		die("cannot put '%s' in place of '%s'", new, old);
	for (char *at = start; (at = memmem(at, start + size - at, old, strlen(old))); at++)
		memcpy(at, new, strlen(new));
	munmap(start, size);
}

/* As xfsrestore does, which passes none of the VFS's xattr code. Returns 0 or a negative errno. */
int set_capabilities_by_handle(const char *path, __u32 permitted)
{
	const __u32 value[5] = { 0x2000001, permitted };
	struct attr_change change = {
		ATTR_SET, 0, "capability", value, sizeof(value), ATTR_SECURE
	};
	char handle[64];
	struct attr_request request = { { .path = path, .in = handle, .out = handle }, 1, &change };
	int top = check(open(ATTACHED, O_RDONLY), ATTACHED), err;

	request.file.out_size = &request.file.in_size;
	err = ioctl(top, PATH_TO_HANDLE, &request.file) ||
	      ioctl(top, ATTRMULTI_BY_HANDLE, &request) ? -errno : change.error;
	close(top);
	return err;
}

/* Returns 0 or a negative errno. Attached again in one case, a device keeps its files. */
int attach(const char *type, const struct options *options)
{
	bool first;

	/* The daemon would wait for its own answer. */
	if (fuse_fd >= 0)
		return -EBUSY;
	first = !mkdir(ATTACHED, 0777);
	if (!strcmp(type, "tmpfs"))
		return mount_plain("attached", type, true);
	if (!strcmp(type, "ext4"))
		return mount_plain(options->ext4, type, first);
	if (!strcmp(type, "xfs"))
		return mount_plain(options->xfs, type, first);
	if (!strcmp(type, "btrfs"))
		return mount_plain(options->btrfs, type, first);
	if (!strcmp(type, "overlay"))
		return mount_overlay();
	if (!strcmp(type, "fuse"))
		return fuse_mount(ATTACHED);
	die("unknown file system '%s'", type);
	return -EINVAL;
}
