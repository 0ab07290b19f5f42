// SPDX-License-Identifier: GPL-2.0
/*
 * A FUSE file system with a file f and a directory sub. It stores only the
 * file's capabilities, and lets the kernel cache names and attributes for good.
 *
 * The daemon serves it while it waits for a task, so the server makes no record.
 */
#include "records.h"

#include <sys/mount.h>
#include <sys/uio.h>
#include <linux/capability.h>
#include <linux/fuse.h>

#define CAPS_NAME	"security.capability"
#define FOR_GOOD	1000000000
#define MAX_WRITE	4096
/* The fields of fuse_setxattr_in that a server gets unless it asks for more. */
#define SETXATTR_BYTES	8

enum { FILE_NODE = FUSE_ROOT_ID + 1, SUB_NODE };

int fuse_fd = -1;

static struct request {
	struct fuse_in_header header;
	union {
		struct fuse_getxattr_in xattr;
		struct fuse_write_in write;
		char text[FUSE_MIN_READ_BUFFER + MAX_WRITE];
	};
} held;

static bool holding;
static struct vfs_ns_cap_data caps;
/* Or the negative errno with which reading them fails. */
static long caps_size;

/* The size may be a negative errno. The kernel refuses a reply that nothing waits for. */
static void reply(const struct request *request, const void *data, long size)
{
	size_t used = size < 0 ? 0 : size;
	struct fuse_out_header header = {
		.len = sizeof(header) + used,
		.error = size < 0 ? size : 0,
		.unique = request->header.unique,
	};
	struct iovec parts[] = { { &header, sizeof(header) }, { (void *)data, used } };

	if (writev(fuse_fd, parts, ARRAY_SIZE(parts)) < 0 && errno != ENOENT)
		die("answering FUSE: %s", strerror(errno));
}

#define REPLY(request, type, ...) reply(request, &(struct type){ __VA_ARGS__ }, sizeof(struct type))

static struct fuse_attr attributes(__u64 node)
{
	return (struct fuse_attr){
		.ino = node,
		.mode = node == FILE_NODE ? S_IFREG | 0666 : S_IFDIR | 0777,
		.nlink = 2,
	};
}

static void reply_entry(const struct request *request, __u64 node)
{
	REPLY(request, fuse_entry_out, .nodeid = node, .entry_valid = FOR_GOOD,
	      .attr_valid = FOR_GOOD, .attr = attributes(node));
}

static void look_up(const struct request *request)
{
	if (!strcmp(request->text, "f"))
		reply_entry(request, FILE_NODE);
	else if (!strcmp(request->text, "sub") && request->header.nodeid == FUSE_ROOT_ID)
		reply_entry(request, SUB_NODE);
	else
		reply(request, NULL, -ENOENT);
}

static bool is_caps(const struct request *request, const char *name)
{
	return request->header.nodeid == FILE_NODE && !strcmp(name, CAPS_NAME);
}

static void get_xattr(const struct request *request)
{
	const char *name = request->text + sizeof(request->xattr);
	long size = is_caps(request, name) ? caps_size : -ENODATA;

	if (size >= 0 && !request->xattr.size)
		REPLY(request, fuse_getxattr_out, .size = size);
	else
		reply(request, &caps, size > request->xattr.size ? -ERANGE : size);
}

/* Both requests begin with the size. */
static long set_xattr(const struct request *request)
{
	const char *name = request->text + SETXATTR_BYTES;

	if (!is_caps(request, name) || request->xattr.size > sizeof(caps))
		return -EPERM;
	caps_size = request->xattr.size;
	memcpy(&caps, name + sizeof(CAPS_NAME), caps_size);
	return 0;
}

static long remove_xattr(const struct request *request)
{
	if (!is_caps(request, request->text) || caps_size < 0)
		return -ENODATA;
	caps_size = -ENODATA;
	return 0;
}

static void answer(const struct request *request)
{
	switch (request->header.opcode) {
	case FUSE_INIT:
		REPLY(request, fuse_init_out, .major = FUSE_KERNEL_VERSION,
		      .minor = FUSE_KERNEL_MINOR_VERSION, .max_write = MAX_WRITE);
		break;
	case FUSE_LOOKUP:
		look_up(request);
		break;
	case FUSE_LINK:
		reply_entry(request, FILE_NODE);
		break;
	case FUSE_GETATTR:
	case FUSE_SETATTR:
		REPLY(request, fuse_attr_out, .attr_valid = FOR_GOOD,
		      .attr = attributes(request->header.nodeid));
		break;
	case FUSE_OPEN:
		REPLY(request, fuse_open_out, 0);
		break;
	case FUSE_WRITE:
		REPLY(request, fuse_write_out, .size = request->write.size);
		break;
	case FUSE_GETXATTR:
		get_xattr(request);
		break;
	case FUSE_SETXATTR:
		reply(request, NULL, set_xattr(request));
		break;
	case FUSE_REMOVEXATTR:
		reply(request, NULL, remove_xattr(request));
		break;
	case FUSE_ACCESS:
	case FUSE_FLUSH:
	case FUSE_RELEASE:
		reply(request, NULL, 0);
		break;
	case FUSE_FORGET:
	case FUSE_BATCH_FORGET:
	case FUSE_INTERRUPT:
		break;
	default:
		reply(request, NULL, -EOPNOTSUPP);
	}
}

/*
 * Answer all that waits. With hold, keep one read of an xattr for fuse_release().
 * Returns whether one is kept.
 */
bool fuse_serve(bool hold)
{
	static struct request request;

	if (fuse_fd < 0)
		return false;
	while (read(fuse_fd, &request, sizeof(request)) > 0) {
		if (hold && !holding && request.header.opcode == FUSE_GETXATTR) {
			held = request;
			holding = true;
		} else {
			answer(&request);
		}
	}
	/* It has been unmounted. */
	if (errno == ENODEV)
		fuse_stop();
	return holding;
}

void fuse_release(void)
{
	if (holding)
		answer(&held);
	holding = false;
}

/* The kernel is not told. With 0 the file has none, and a negative value is an error. */
void fuse_set_capabilities(long permitted)
{
	caps = (struct vfs_ns_cap_data){
		.magic_etc = VFS_CAP_REVISION_2 | VFS_CAP_FLAGS_EFFECTIVE,
		.data[0].permitted = permitted,
	};
	caps_size = permitted > 0 ? (long)XATTR_CAPS_SZ_2 : permitted ?: -ENODATA;
}

int fuse_mount(const char *path)
{
	int fd = open("/dev/fuse", O_RDWR | O_NONBLOCK), err;
	char options[100];

	if (fd < 0)
		return -errno;
	fuse_fd = private_fd(fd, "/dev/fuse");
	fuse_set_capabilities(0);
	sprintf(options, "fd=%d,rootmode=40777,user_id=0,group_id=0,allow_other", fuse_fd);
	err = mount("attached", path, "fuse", MS_NOATIME, options) ? -errno : 0;
	if (err)
		fuse_stop();
	fuse_serve(false);
	return err;
}

void fuse_stop(void)
{
	if (fuse_fd >= 0)
		close(fuse_fd);
	fuse_fd = -1;
	holding = false;
}
