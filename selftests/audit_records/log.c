// SPDX-License-Identifier: GPL-2.0
/*
 * Receives records and writes the transcript. A record becomes the line
 * "SERIAL[+STEPS] TYPE TEXT": its serial counts from the start of the case,
 * and its time is the number of whole CLOCK_STEPs since then.
 */
#include "records.h"

#include <sys/socket.h>
#include <time.h>

#define CLOCK_STEP	1000
#define BATCH		32
#define MARKER		"audit_records: sync"

static int records, control, transcript = -1;
static char buffer[1 << 18], *end = buffer;
static unsigned long first_serial, last_marker;
static time_t started;
static bool keeping;

/* The records since log_take(), for expectations. */
static FILE *window;
static char *window_text;
static size_t window_size;

void log_flush(void)
{
	for (char *at = buffer; transcript >= 0 && at < end;)
		at += check(write(transcript, at, end - at), "writing the transcript");
	end = buffer;
}

static void reserve(void)
{
	if (end + MAX_MESSAGE + 100 > buffer + sizeof(buffer))
		log_flush();
}

/* printf() would take a good part of an emulated run. */
static void put_number(long value)
{
	unsigned long rest = value < 0 ? -(unsigned long)value : (unsigned long)value;
	char digits[20];
	int count = 0;

	if (value < 0)
		*end++ = '-';
	do {
		digits[count++] = '0' + rest % 10;
		rest /= 10;
	} while (rest);
	while (count)
		*end++ = digits[--count];
}

void log_note(const char *tag, long a, long b)
{
	reserve();
	end = stpcpy(end, tag);
	*end++ = ' ';
	put_number(a);
	*end++ = ' ';
	put_number(b);
	*end++ = '\n';
}

void log_text(const char *tag, const char *text)
{
	reserve();
	end += sprintf(end, "%s %.*s\n", tag, MAX_MESSAGE, text);
}

static unsigned long digits_after(char **text, char before)
{
	unsigned long value = 0;

	while (**text && *(*text)++ != before)
		;
	while (**text >= '0' && **text <= '9')
		value = value * 10 + *(*text)++ - '0';
	return value;
}

/* Returns whether this was the marker. */
static bool put_record(int type, char *text, size_t size)
{
	const char *name = name_of(record_types, type);
	char *stop = text + size, *line;
	unsigned long serial;
	time_t seconds;

	if (type == AUDIT_REPLACE)
		return false;
	*stop = '\0';
	seconds = digits_after(&text, '(');
	serial = digits_after(&text, ':');
	text += strlen("):");
	if (type == AUDIT_USER && strstr(text, MARKER)) {
		last_marker = serial;
		return true;
	}
	reserve();
	line = end;
	put_number(serial - first_serial);
	if (seconds < started || seconds >= started + CLOCK_STEP) {
		*end++ = '+';
		put_number(seconds < started ? -1 : (seconds - started) / CLOCK_STEP);
	}
	*end++ = ' ';
	if (name)
		end = stpcpy(end, name);
	else
		put_number(type);
	end = mempcpy(end, text, stop - text);
	*end++ = '\n';
	if (keeping)
		fwrite(line, 1, end - line, window);
	return false;
}

static void set_policy(int policy, int priority)
{
	check(sched_setscheduler(0, policy, &(struct sched_param){ priority }), "scheduling");
}

/* Collect every record so far, by sending a message and reading up to it. */
void log_sync(void)
{
	static struct message messages[BATCH];
	static struct mmsghdr headers[BATCH];
	static struct iovec vectors[BATCH];
	bool seen = false;
	int err;

	for (int i = 0; i < BATCH; i++) {
		vectors[i] = (struct iovec){ &messages[i], sizeof(messages[i]) - 1 };
		headers[i].msg_hdr.msg_iov = &vectors[i];
		headers[i].msg_hdr.msg_iovlen = 1;
	}
	err = audit_request(control, AUDIT_USER, MARKER, sizeof(MARKER));
	if (err)
		die("sending a marker: %s", strerror(-err));
	/* Let kauditd empty its queue rather than switch here for each record. */
	set_policy(SCHED_IDLE, 0);
	while (!seen) {
		int count = recvmmsg(records, headers, BATCH, MSG_WAITFORONE, NULL);

		check(count, "waiting for the marker record");
		for (int i = 0; i < count; i++)
			seen |= put_record(messages[i].header.nlmsg_type, messages[i].text,
					   headers[i].msg_len - NLMSG_HDRLEN);
	}
	set_policy(SCHED_FIFO, 1);
}

/* The text is valid until the next log_sync(). */
char *log_take(void)
{
	fputc('\0', window);
	fflush(window);
	rewind(window);
	return window_text;
}

void log_begin(const char *title, bool keep)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME_COARSE, &now);
	started = now.tv_sec;
	first_serial = last_marker;
	keeping = keep;
	log_text("case", title);
}

void log_setup(void)
{
	struct timeval patience = { .tv_sec = 60 };

	window = open_memstream(&window_text, &window_size);
	records = audit_become_daemon();
	control = audit_open();
	if (!window || control < 0)
		die("cannot set up the log");
	setsockopt(records, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	/* Drop whatever was queued before there was a daemon. */
	log_sync();
}

/* The transcript begins here. */
void log_write_to(int fd)
{
	log_flush();
	transcript = fd;
}
