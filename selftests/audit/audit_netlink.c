// SPDX-License-Identifier: GPL-2.0
/* The audit netlink protocol, without libaudit. Nothing here registers as the daemon. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/netlink.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include "audit_netlink.h"

#define REPLY_TIMEOUT_S		120
#define LOG_BUFFER_BYTES	(8 << 20)

static union {
	struct nlmsghdr header;
	char bytes[64 << 10];
} message;

static unsigned int sequence;

static int send_request(int fd, int type, int flags, const void *data, size_t size)
{
	struct nlmsghdr header = {
		.nlmsg_len = NLMSG_LENGTH(size),
		.nlmsg_type = type,
		.nlmsg_flags = NLM_F_REQUEST | flags,
		.nlmsg_seq = ++sequence,
	};
	struct iovec parts[] = { { &header, NLMSG_HDRLEN }, { (void *)data, size } };
	struct msghdr request = { .msg_iov = parts, .msg_iovlen = 2 };

	return sendmsg(fd, &request, 0) < 0 ? -errno : 0;
}

/* Fill @message from the kernel, and return the size of its payload. */
static int receive(int fd, int flags)
{
	for (;;) {
		struct sockaddr_nl from = { };
		socklen_t from_size = sizeof(from);
		ssize_t size = recvfrom(fd, &message, sizeof(message) - 1, flags,
					(struct sockaddr *)&from, &from_size);

		if (size < 0 && errno != EINTR)
			return -errno;
		if (size >= NLMSG_HDRLEN && !from.nl_pid) {
			message.bytes[size] = '\0';
			return size - NLMSG_HDRLEN;
		}
	}
}

/* Like receive(), for a reply to the last request. */
static int receive_reply(int fd)
{
	int size;

	do {
		size = receive(fd, 0);
	} while (size >= 0 && message.header.nlmsg_seq != sequence);

	if (size >= 0 && message.header.nlmsg_type == NLMSG_ERROR)
		return ((struct nlmsgerr *)NLMSG_DATA(&message.header))->error;
	return size;
}

static int command(int fd, int type, const void *data, size_t size)
{
	return send_request(fd, type, NLM_F_ACK, data, size) ?: receive_reply(fd);
}

int audit_open(void)
{
	struct timeval timeout = { .tv_sec = REPLY_TIMEOUT_S };
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_AUDIT);

	if (fd < 0)
		return -errno;
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	return fd;
}

/* A read-only copy of every record, with or without a daemon. */
int audit_open_log(void)
{
	struct sockaddr_nl address = {
		.nl_family = AF_NETLINK,
		.nl_groups = 1 << (AUDIT_NLGRP_READLOG - 1),
	};
	int fd = audit_open(), size = LOG_BUFFER_BYTES, err;

	if (fd < 0)
		return fd;
	if (setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size)))
		setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, sizeof(size));
	if (!bind(fd, (struct sockaddr *)&address, sizeof(address)))
		return fd;
	err = -errno;
	close(fd);
	return err;
}

/* The type of the next record, or -EAGAIN. @text lasts until the next call into this file. */
int audit_read_log(int fd, const char **text)
{
	int size = receive(fd, MSG_DONTWAIT);

	*text = NLMSG_DATA(&message.header);
	return size < 0 ? size : message.header.nlmsg_type;
}

int audit_get_status(int fd, struct audit_status *status)
{
	int size = send_request(fd, AUDIT_GET, 0, NULL, 0) ?: receive_reply(fd);

	if (size < 0)
		return size;
	memset(status, 0, sizeof(*status));
	memcpy(status, NLMSG_DATA(&message.header),
	       (size_t)size < sizeof(*status) ? (size_t)size : sizeof(*status));
	return 0;
}

int audit_set_enabled(int fd, unsigned int enabled)
{
	struct audit_status status = { .mask = AUDIT_STATUS_ENABLED, .enabled = enabled };

	return command(fd, AUDIT_SET, &status, sizeof(status));
}

int audit_add_rule(int fd, const struct audit_rule_data *rule)
{
	return command(fd, AUDIT_ADD_RULE, rule, sizeof(*rule) + rule->buflen);
}

int audit_delete_rule(int fd, const struct audit_rule_data *rule)
{
	return command(fd, AUDIT_DEL_RULE, rule, sizeof(*rule) + rule->buflen);
}

static int append_rule(struct rule_list *list, const void *data, size_t size)
{
	struct audit_rule_data **rules, *rule;

	rules = realloc(list->rules, (list->count + 1) * sizeof(*rules));
	if (!rules)
		return -ENOMEM;
	list->rules = rules;
	rule = malloc(size);
	if (!rule)
		return -ENOMEM;
	rules[list->count++] = memcpy(rule, data, size);
	return 0;
}

int audit_list_rules(int fd, struct rule_list *list)
{
	int err = send_request(fd, AUDIT_LIST_RULES, 0, NULL, 0);

	*list = (struct rule_list){ };
	while (!err) {
		int size = receive_reply(fd);

		if (size >= 0 && message.header.nlmsg_type == NLMSG_DONE)
			return 0;
		err = size < 0 ? size : append_rule(list, NLMSG_DATA(&message.header), size);
	}
	audit_free_rules(list);
	return err;
}

void audit_free_rules(struct rule_list *list)
{
	while (list->count)
		free(list->rules[--list->count]);
	free(list->rules);
	list->rules = NULL;
}

bool rule_covers(const struct audit_rule_data *rule, int nr)
{
	return rule->mask[AUDIT_WORD(nr)] & (1U << nr % 32);
}

/* Rules for one file live in the inode hash, not on the list that every syscall walks. */
bool rule_on_exit_list(const struct audit_rule_data *rule)
{
	unsigned int i;

	for (i = 0; i < rule->field_count; i++)
		if (rule->fields[i] == AUDIT_WATCH || rule->fields[i] == AUDIT_INODE)
			return false;
	return rule->flags == AUDIT_FILTER_EXIT;
}

/* Only for a rule whose key is its last field, and so its last string. */
bool rule_has_key(const struct audit_rule_data *rule, const char *key)
{
	unsigned int last = rule->field_count - 1;
	size_t length = strlen(key);

	return rule->field_count && rule->fields[last] == AUDIT_FILTERKEY &&
	       rule->values[last] == length &&
	       !memcmp(rule->buf + rule->buflen - length, key, length);
}
