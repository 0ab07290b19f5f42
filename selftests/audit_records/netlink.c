// SPDX-License-Identifier: GPL-2.0
/* Requests to the kernel. They return 0 or more, or a negative errno. */
#include "records.h"

#include <sys/socket.h>

int audit_open(void)
{
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_AUDIT);
	int size = 1 << 28;

	if (fd < 0)
		return -errno;
	/* The kernel drops what does not fit. */
	setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size));
	return private_fd(fd, "audit socket");
}

void audit_frame(struct message *message, int type, size_t size)
{
	message->header = (struct nlmsghdr){
		.nlmsg_len = NLMSG_LENGTH(size),
		.nlmsg_type = type,
		.nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK,
	};
}

static void receive(int fd, struct message *message)
{
	check(TEMP_FAILURE_RETRY(recv(fd, message, sizeof(*message), 0)), "audit reply");
}

int audit_ack(int fd)
{
	struct message reply;

	do
		receive(fd, &reply);
	while (reply.header.nlmsg_type != NLMSG_ERROR);
	return reply.error.error;
}

static int transmit(int fd, struct message *message)
{
	static struct message copy;

	/* This call can be recorded too, and a stack address would vary. */
	memcpy(&copy, message, message->header.nlmsg_len);
	return send(fd, &copy, copy.header.nlmsg_len, 0) < 0 ? -errno : 0;
}

int audit_send(int fd, struct message *message)
{
	return transmit(fd, message) ?: audit_ack(fd);
}

int audit_request(int fd, int type, const void *data, size_t size)
{
	struct message message;

	audit_frame(&message, type, size);
	memcpy(message.text, data, size);
	return audit_send(fd, &message);
}

/* A thread sends the answer, so an acknowledgment could come on either side of it. */
static int ask(int fd, int type, struct message *reply)
{
	int err;

	audit_frame(reply, type, 0);
	reply->header.nlmsg_flags &= ~NLM_F_ACK;
	err = transmit(fd, reply);
	if (err)
		return err;
	receive(fd, reply);
	return reply->header.nlmsg_type == NLMSG_ERROR ? reply->error.error : 0;
}

int audit_get(int fd, struct audit_status *status)
{
	struct message reply = { };
	int err = ask(fd, AUDIT_GET, &reply);

	*status = reply.status;
	return err;
}

int audit_set(int fd, struct audit_status status)
{
	return audit_request(fd, AUDIT_SET, &status, sizeof(status));
}

/* Returns the socket on which records arrive. */
int audit_become_daemon(void)
{
	struct audit_status status = { .mask = AUDIT_STATUS_PID, .pid = getpid() };
	int fd = audit_open();
	int err = fd < 0 ? fd : audit_set(fd, status);

	if (err < 0)
		die("cannot become the audit daemon: %s", strerror(-err));
	return fd;
}

/* Returns the number of rules. visit() may make requests, as the list is read first. */
int audit_each_rule(int fd, void (*visit)(int fd, struct message *rule))
{
	struct message message;
	int count = 0, err = ask(fd, AUDIT_LIST_RULES, &message);
	static size_t room;
	static char *all;
	size_t used = 0;

	if (err)
		return err;
	for (; message.header.nlmsg_type != NLMSG_DONE; receive(fd, &message), count++) {
		if (used + sizeof(message) > room) {
			room = room * 2 + sizeof(message);
			all = realloc(all, room);
			if (!all)
				die("no memory for the list of rules");
		}
		memcpy(all + used, &message, message.header.nlmsg_len);
		used += NLMSG_ALIGN(message.header.nlmsg_len);
	}
	for (size_t at = 0; visit && at < used;) {
		struct message *rule = (struct message *)(all + at);

		at += NLMSG_ALIGN(rule->header.nlmsg_len);
		visit(fd, rule);
	}
	return count;
}
