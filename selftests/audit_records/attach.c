// SPDX-License-Identifier: GPL-2.0
/* Mounts a second file system in the fixture. Each kind has a file f and a directory sub. */
#include "records.h"

#include <sys/mman.h>
#include <sys/mount.h>

/* An ext4 device has what the last case left. */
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

/* Returns 0 or a negative errno. Attached again in one case, ext4 keeps its files. */
int attach(const char *type, const char *ext4_device)
{
	bool first;

	/* The daemon would wait for its own answer. */
	if (fuse_fd >= 0)
		return -EBUSY;
	first = !mkdir(ATTACHED, 0777);
	if (!strcmp(type, "tmpfs"))
		return mount_plain("attached", type, true);
	if (!strcmp(type, "ext4"))
		return ext4_device ? mount_plain(ext4_device, type, first) : -ENODEV;
	if (!strcmp(type, "overlay"))
		return mount_overlay();
	if (!strcmp(type, "fuse"))
		return fuse_mount(ATTACHED);
	die("unknown file system '%s'", type);
	return -EINVAL;
}
