// SPDX-License-Identifier: GPL-2.0-only
/*
 * A QEMU TCG plugin that counts what each x86-64 or arm64 instruction does between
 * two marks, and feeds its memory accesses to models of an L1 data cache.
 *
 * Arguments: out=FILE or stores=FILE, and cache=SETSxWAYSxLINE for each model.
 * Each window is a line of out=: a JSON list with, for each instruction,
 * [address, executions, repeats, branches, taken, loads, stores, locked,
 * misses...]. In stores= it is a list of [address, cache line] for each store
 * to kernel memory. A string instruction stores once to each line.
 *
 * A window is of the CPU that opened it. CPUs must take turns in one thread.
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "marks.h"
#include "qemu_api.h"

#define MAX_CACHES	8
#define MAX_INSN_BYTES	15
#define LINE_BYTES	64

enum kind { PLAIN, STRING, ATOMIC, CONDITIONAL, JUMP, ARM, BEGIN, END };
enum counter {
	EXECUTIONS, REPEATS, BRANCHES, TAKEN, LOADS, STORES, LOCKED, MISSES,
	COUNTERS = MISSES + MAX_CACHES
};

/* One translation of one instruction. */
struct site {
	__u64 address;
	__u64 fallthrough;
	enum kind kind;
	__u64 count[COUNTERS];
	struct site *next_in_window;
};

/* Least recently used, write-allocate, by virtual address, no prefetcher. */
struct cache {
	unsigned int sets, ways, line;
	__u64 *tags;	/* line number + 1; the newest of each set comes first */
};

int qemu_plugin_version = PLUGIN_API;

static struct cache caches[MAX_CACHES];
static unsigned int nr_caches;
static struct site *window, *previous;
static enum kind (*classify)(const __u8 *code);
static bool armed, counting;
static __u64 plugin_id;
static unsigned int counting_cpu;
static FILE *out;
static bool stores;
static __u64 stored_line;
static const char *separator;

static void *zeroed(size_t count, size_t size)
{
	void *memory = calloc(count, size);

	if (!memory) {
		perror("plugin: error");
		exit(1);
	}
	return memory;
}

static bool cache_misses(struct cache *cache, __u64 line)
{
	__u64 *set = cache->tags + line % cache->sets * cache->ways;
	unsigned int way = 0;
	bool miss;

	while (way < cache->ways - 1 && set[way] != line + 1)
		way++;
	miss = set[way] != line + 1;
	memmove(set + 1, set, way * sizeof(*set));
	set[0] = line + 1;
	return miss;
}

static enum kind classify_x86(const __u8 *code)
{
	static const char prefixes[] = "\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3";
	__u32 mark;

	memcpy(&mark, code + 3, sizeof(mark));
	if (!memcmp(code, "\x0f\x1f\x80", 3) && mark >= MARK_ARM && mark <= MARK_END)
		return ARM + (mark - MARK_ARM);

	while (*code && (strchr(prefixes, *code) || (*code & 0xf0) == 0x40))
		if (*code++ == 0xf0)
			return ATOMIC;
	switch (code[0]) {
	case 0x86 ... 0x87:	/* xchg with memory locks without being told */
		return code[1] >> 6 != 3 ? ATOMIC : PLAIN;
	case 0x70 ... 0x7f:
	case 0xe0 ... 0xe3:	/* loop, jrcxz */
		return CONDITIONAL;
	case 0xa4 ... 0xa7:
	case 0xaa ... 0xaf:
		return STRING;
	case 0xc2 ... 0xc3:	/* ret */
	case 0xca ... 0xcb:
	case 0xcf:		/* iret */
	case 0xe8 ... 0xe9:	/* call, jmp */
	case 0xeb:
		return JUMP;
	case 0xff:		/* indirect call and jmp are /2 to /5 */
		return (code[1] >> 3 & 7) >= 2 && (code[1] >> 3 & 7) <= 5 ? JUMP : PLAIN;
	case 0x0f:
		if ((code[1] & 0xf0) == 0x80)
			return CONDITIONAL;
		return code[1] == 0x05 || code[1] == 0x07 ? JUMP : PLAIN; /* syscall, sysret */
	}
	return PLAIN;
}

static enum kind classify_arm64(const __u8 *code)
{
	__u32 insn, mark;

	memcpy(&insn, code, sizeof(insn));
	mark = (MARK_ARM & ~0xffff) | (insn >> 5 & 0xffff);
	if ((insn & 0xffe0001f) == 0xd280001f && mark >= MARK_ARM && mark <= MARK_END)
		return ARM + (mark - MARK_ARM);

	if ((insn & 0xff000000) == 0x54000000 ||	/* b.cond */
	    (insn & 0x7c000000) == 0x34000000)		/* cbz, tbz */
		return CONDITIONAL;
	if ((insn & 0x7c000000) == 0x14000000 ||	/* b, bl */
	    (insn & 0xfe000000) == 0xd6000000 ||	/* br, blr, ret, eret */
	    (insn & 0xffe0001f) == 0xd4000001)		/* svc */
		return JUMP;
	if ((insn & 0x3fe0fc00) == 0x38a0c000)		/* ldapr, which only loads */
		return PLAIN;
	if ((insn & 0x3f200c00) == 0x38200000 ||	/* ldadd and its like, swp */
	    (insn & 0x3fa07c00) == 0x08a07c00 ||	/* cas */
	    (insn & 0xbfa07c00) == 0x08207c00 ||	/* casp */
	    (insn & 0x3fc00000) == 0x08000000)		/* stxr, stxp */
		return ATOMIC;
	return PLAIN;
}

static enum kind kind_of(const struct qemu_insn *insn)
{
	__u8 code[MAX_INSN_BYTES + 2] = { };
	size_t size = qemu_plugin_insn_size(insn);

	if (size > MAX_INSN_BYTES)
		return PLAIN;
#if PLUGIN_API >= 3
	qemu_plugin_insn_data(insn, code, size);
#else
	memcpy(code, qemu_plugin_insn_data(insn), size);
#endif
	return classify(code);
}

static void close_window(void)
{
	struct site *site;
	unsigned int i;

	for (site = window; site && !stores; site = site->next_in_window) {
		fprintf(out, "[%llu", site->address);
		for (i = 0; i < MISSES + nr_caches; i++)
			fprintf(out, ",%llu", site->count[i]);
		fputs(site->next_in_window ? "]," : "]", out);
	}
	for (site = window; site; site = site->next_in_window)
		memset(site->count, 0, sizeof(site->count));
	fputs("]\n", out);
	if (fflush(out)) {
		perror("plugin: error");
		exit(1);
	}
	window = NULL;
	previous = NULL;
	counting = false;
}

static void open_window(unsigned int cpu)
{
	counting = true;
	counting_cpu = cpu;
	separator = "";
	fputc('[', out);
}

static void on_execute(unsigned int cpu, void *data)
{
	struct site *site = data;

	if (!counting) {
		if (site->kind == BEGIN)
			open_window(cpu);
		return;
	}
	if (cpu != counting_cpu)
		return;
	/* Only the next instruction tells where a branch went. */
	if (previous && previous->kind == CONDITIONAL)
		previous->count[TAKEN] += site->address != previous->fallthrough;
	if (site->kind == END) {
		close_window();
		return;
	}
	if (!site->count[EXECUTIONS]++) {
		site->next_in_window = window;
		window = site;
	}
	/* QEMU runs a rep instruction once a round. A CPU retires it once. */
	site->count[REPEATS] += site->kind == STRING && previous &&
				previous->address == site->address;
	site->count[BRANCHES] += site->kind == CONDITIONAL || site->kind == JUMP;
	site->count[TAKEN] += site->kind == JUMP;
	site->count[LOCKED] += site->kind == ATOMIC;
	previous = site;
}

static void on_access(unsigned int cpu, __u32 info, __u64 address, void *data)
{
	__u64 line, last = address + (1 << qemu_plugin_mem_size_shift(info)) - 1;
	struct site *site = data;
	bool counted = counting && cpu == counting_cpu && site->count[EXECUTIONS];
	bool store = qemu_plugin_mem_is_store(info);
	unsigned int i;

	site->count[store ? STORES : LOADS] += counted;
	if (stores && counted && store && (__s64)address < 0 &&
	    (site->kind != STRING || address / LINE_BYTES != stored_line)) {
		stored_line = address / LINE_BYTES;
		fprintf(out, "%s[%llu,%llu]", separator, site->address, stored_line);
		separator = ",";
	}
	/* The caches also see what happens between windows, as real ones do. */
	for (i = 0; i < nr_caches; i++)
		for (line = address / caches[i].line; line <= last / caches[i].line; line++)
			site->count[MISSES + i] += cache_misses(&caches[i], line) && counted;
}

static void watch_everything(TRANSLATE_PARAMETERS)
{
	size_t i, count = qemu_plugin_tb_n_insns(tb);
	struct site *site = zeroed(count, sizeof(*site));

	for (i = 0; i < count; i++, site++) {
		struct qemu_insn *insn = qemu_plugin_tb_get_insn(tb, i);

		site->address = qemu_plugin_insn_vaddr(insn);
		site->fallthrough = site->address + qemu_plugin_insn_size(insn);
		site->kind = kind_of(insn);
		qemu_plugin_register_vcpu_insn_exec_cb(insn, on_execute, CB_NO_REGS, site);
		qemu_plugin_register_vcpu_mem_cb(insn, on_access, CB_NO_REGS, MEM_RW, site);
	}
}

static void after_arming(void)
{
	qemu_plugin_register_vcpu_tb_trans_cb(plugin_id, watch_everything, NULL);
}

/*
 * A reset drops all translated code, so the boot itself runs at full speed.
 * There is no way back: in a second reset QEMU 7.2 frees callbacks that it
 * goes on to use.
 */
static void on_arm(unsigned int cpu, void *data)
{
	if (!armed)
		qemu_plugin_reset(plugin_id, after_arming, NULL);
	armed = true;
}

static void watch_for_arm(TRANSLATE_PARAMETERS)
{
	size_t i;

	for (i = 0; i < qemu_plugin_tb_n_insns(tb); i++) {
		struct qemu_insn *insn = qemu_plugin_tb_get_insn(tb, i);

		if (kind_of(insn) == ARM)
			qemu_plugin_register_vcpu_insn_exec_cb(insn, on_arm, CB_NO_REGS, NULL);
	}
}

static bool add_cache(const char *argument)
{
	struct cache new;

	if (nr_caches == MAX_CACHES ||
	    sscanf(argument, "cache=%ux%ux%u", &new.sets, &new.ways, &new.line) != 3 ||
	    !new.sets || !new.ways || !new.line)
		return false;
	new.tags = zeroed((size_t)new.sets * new.ways, sizeof(*new.tags));
	caches[nr_caches++] = new;
	return true;
}

static int refuse(const char *why, const char *what)
{
	fprintf(stderr, "plugin: error: %s%s\n", why, what);
	return 1;
}

int qemu_plugin_install(__u64 id, const struct qemu_info *info, int argc, char **argv)
{
	int i;

	if (info->api > NEWEST_API || (info->api >= 3 && PLUGIN_API < 3) ||
	    (info->api >= 7 && PLUGIN_API < 7))
		return refuse("this QEMU's plugin interface is not one that we know", "");
	classify = !strcmp(info->target, "x86_64") ? classify_x86 :
		   !strcmp(info->target, "aarch64") ? classify_arm64 : NULL;
	if (!classify || !info->system_emulation)
		return refuse("the guest must be an x86-64 or arm64 machine", "");
	for (i = 0; i < argc; i++) {
		stores |= !strncmp(argv[i], "stores=", 7);
		if (!strncmp(argv[i], "out=", 4) || !strncmp(argv[i], "stores=", 7))
			out = fopen(strchr(argv[i], '=') + 1, "w");
		else if (!add_cache(argv[i]))
			return refuse("bad argument ", argv[i]);
	}
	if (!out)
		return refuse("out= must name a file that can be written", "");
	plugin_id = id;
	qemu_plugin_register_vcpu_tb_trans_cb(id, watch_for_arm, NULL);
	return 0;
}
