// SPDX-License-Identifier: GPL-2.0
/*
 * Syscalls as text:
 *
 *	[PEER] [stall|fork|traced] [b32] [inline|async|sqpoll|linked] NAME ARG...
 *	new PEER
 *
 * An argument is a number, a "string", {64-bit,words} or [32-bit,words] in
 * memory, a <unix address>, buf for zeroed memory, self or queue.
 */
#include "records.h"

#include <stdalign.h>
#include <sys/socket.h>
#include <sys/un.h>

#define BLOCK_BYTES	256
#define LARGEST_PAGE	65536

/* Static, so addresses are the same on every boot and fit a 32-bit call. */
alignas(LARGEST_PAGE) __u64 call_memory[CALL_MEMORY_WORDS];
static size_t used = CALL_MEMORY_RESERVED / 8;

static void *allocate(size_t size)
{
	void *start = call_memory + used;

	used += (size + 7) / 8;
	if (used > ARRAY_SIZE(call_memory))
		die("too many calls in a row");
	return memset(start, 0, size);
}

void call_release_all(void)
{
	used = CALL_MEMORY_RESERVED / 8;
}

static char *quoted(char **text, const char *closer)
{
	char *start;

	++*text;
	start = strsep(text, closer);
	if (!*text)
		die("missing %s", closer);
	unescape(start);
	return start;
}

static long parse_argument(char **text);

static long parse_block(char **text, size_t width, char closer)
{
	char *block = allocate(BLOCK_BYTES);
	size_t at = 0;

	do {
		long value;

		++*text;
		value = parse_argument(text);
		if (at == BLOCK_BYTES)
			die("a block holds at most %d bytes", BLOCK_BYTES);
		memcpy(block + at, &value, width);
		at += width;
	} while (**text == ',');
	if (*(*text)++ != closer)
		die("missing %c", closer);
	return (long)block;
}

static long parse_argument(char **text)
{
	struct sockaddr_un *address;
	char word[128], *string;
	size_t size;

	switch (**text) {
	case '"':
		string = quoted(text, "\"");
		return (long)memcpy(allocate(strlen(string) + 1), string, strlen(string));
	case '<':
		address = allocate(sizeof(*address));
		address->sun_family = AF_UNIX;
		memccpy(address->sun_path, quoted(text, ">"), 0, sizeof(address->sun_path) - 1);
		return (long)address;
	case '{':
		return parse_block(text, 8, '}');
	case '[':
		return parse_block(text, 4, ']');
	}
	for (size = 0; **text && !strchr(",]}", **text) && size < sizeof(word) - 1; size++)
		word[size] = *(*text)++;
	word[size] = '\0';
	if (!strcmp(word, "buf"))
		return (long)allocate(BLOCK_BYTES);
	if (!strcmp(word, "self"))
		return worker_pid;
	if (!strcmp(word, "queue"))
		return fixture_queue;
	return number(word);
}

static enum task_id take_peer(char **line)
{
	return take_word(line, "thread") ? THREAD :
	       take_word(line, "sharer") ? SHARER :
	       take_word(line, "other") ? OTHER : WORKER;
}

void call_parse(char *line, struct call *call)
{
	char *name;

	if (take_word(&line, "new")) {
		*call = (struct call){ take_peer(&line), .route = NEW_PEER, .line = call->line };
		if (call->nr == WORKER || *line)
			die("new needs thread, sharer or other");
		return;
	}
	call->task = take_peer(&line);
	call->stalls = take_word(&line, "stall");
	call->traced = take_word(&line, "traced");
	call->forked = take_word(&line, "fork") || call->traced;
	call->b32 = take_word(&line, "b32");
	call->forked |= call->b32 && B32_NEEDS_CHILD;
	call->route = take_word(&line, "inline") ? URING_INLINE :
		      take_word(&line, "async") ? URING_ASYNC :
		      take_word(&line, "linked") ? URING_LINKED :
		      take_word(&line, "sqpoll") ? URING_SQPOLL : DIRECT;
	if (call->route != DIRECT && (call->forked || call->b32 || call->task != WORKER))
		die("only the worker itself has a ring");
	if (call->stalls && (call->forked || call->route == URING_LINKED))
		die("a call that needs a child cannot stall");
	name = next_word(&line);
	for (size_t i = 0; i < ARRAY_SIZE(call->args); i++) {
		char *word = next_word(&line);

		call->args[i] = *word ? parse_argument(&word) : 0;
		if (*word)
			die("unexpected '%s'", word);
	}
	if (*line)
		die("too many arguments");
	call->nr = call->route == DIRECT ? syscall_arrange(name, call->b32, call->args) :
					   uring_number(name);
}
