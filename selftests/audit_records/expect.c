// SPDX-License-Identifier: GPL-2.0
/*
 * Checks records against a pattern such as
 *
 *	AVC SYSCALL[key="k",!success=] CWD PATH ; SYSCALL OPENAT2?
 *
 * The pattern lists every record in order, and ; starts another event. In
 * brackets are texts that the record has or, after !, lacks. TYPE? is an optional
 * record. PROCTITLE, EOE and the worker's handoff are passed over. arch=b64,
 * arch=b32, syscall=NAME and syscall=b32:NAME stand for this machine's numbers.
 */
#include "records.h"

struct cursor {
	char *rest;
	char *record;
	long serial;
	long handoff;
};

static bool has_type(const char *record, const char *type)
{
	size_t size = strlen(type);

	return !strncmp(record, type, size) && record[size] == ' ';
}

static void advance(struct cursor *at)
{
	while (*at->rest) {
		char *line = strsep(&at->rest, "\n");

		at->serial = atol(line);
		at->record = strchr(line, ' ') + 1;
		if (is_handoff(line))
			at->handoff = at->serial;
		if (at->serial != at->handoff && !has_type(at->record, "PROCTITLE") &&
		    !has_type(at->record, "EOE"))
			return;
	}
	at->record = NULL;
}

static const char *with_numbers(char *text)
{
	static char field[32];

	if (!strcmp(text, "arch=b64") || !strcmp(text, "arch=b32"))
		sprintf(field, "arch=%lx ", number(text + 5));
	else if (!strncmp(text, "syscall=b32:", 12))
		sprintf(field, "syscall=%ld ", syscall_number(text + 12, true));
	else if (!strncmp(text, "syscall=", 8) && text[8] >= 'a')
		sprintf(field, "syscall=%ld ", syscall_number(text + 8, false));
	else
		return text;
	return field;
}

static bool matches(const char *record, char *word)
{
	if (!record || !has_type(record, strsep(&word, "[?")))
		return false;
	while (word && *word && *word != '?') {
		char *text = strsep(&word, ",]");
		bool wanted = *text != '!';

		unescape(text);
		if (!!strstr(record, with_numbers(text + !wanted)) != wanted)
			return false;
	}
	return true;
}

/* Both arguments are cut up. */
bool expect(char *pattern, char *records)
{
	struct cursor at = { .rest = records, .handoff = -1 };
	bool new_event = true;
	long serial = -1;

	advance(&at);
	take_word(&pattern, "nothing");
	while (*pattern) {
		char *word = next_word(&pattern);
		bool optional = word[strlen(word) - 1] == '?';

		if (*word == ';') {
			new_event = true;
		} else if (matches(at.record, word) && (at.serial != serial) == new_event) {
			serial = at.serial;
			new_event = false;
			advance(&at);
		} else if (!optional) {
			return false;
		}
	}
	return !at.record;
}
