// SPDX-License-Identifier: GPL-2.0-only
/*
 * Stands in for QEMU 11.1, which few hosts have: loads a plugin through
 * version 7 of the interface, and runs one block of marked code twice.
 */

#include <dlfcn.h>
#include <linux/types.h>
#include <stdbool.h>
#include <string.h>

#include "marks.h"

struct insn {
	__u32 mark;
	void (*execute)(unsigned int cpu, void *data);
	void *data;
};

struct info {
	const char *target;
	int oldest_api, api;
	bool system_emulation;
	int cpus;
};

static struct insn block[] = { { MARK_ARM }, { MARK_BEGIN }, { 0 }, { MARK_END } };
static void (*translate)(struct insn *tb, void *data);
static void *translate_data;

void qemu_plugin_reset(__u64 id, void (*done)(void *data), void *data)
{
	done(data);
}

void qemu_plugin_register_vcpu_tb_trans_cb(__u64 id, typeof(translate) cb, void *data)
{
	translate = cb;
	translate_data = data;
}

void qemu_plugin_register_vcpu_insn_exec_cb(struct insn *insn, typeof(insn->execute) cb,
					    int flags, void *data)
{
	insn->execute = cb;
	insn->data = data;
}

void qemu_plugin_register_vcpu_mem_cb(void)
{
}

size_t qemu_plugin_tb_n_insns(struct insn *tb)
{
	return tb == block ? 4 : 0;
}

struct insn *qemu_plugin_tb_get_insn(struct insn *tb, size_t index)
{
	return tb + index;
}

size_t qemu_plugin_insn_size(struct insn *insn)
{
	return 7;
}

__u64 qemu_plugin_insn_vaddr(struct insn *insn)
{
	return 7 * (insn - block);
}

size_t qemu_plugin_insn_data(struct insn *insn, char *bytes, size_t size)
{
	memcpy(bytes, "\x0f\x1f\x80", 3);
	memcpy(bytes + 3, &insn->mark, 4);
	return size;
}

int main(int argc, char **argv)
{
	struct info info = { "x86_64", 7, 7, true, 1 };
	void *plugin = dlopen(argv[1], RTLD_LAZY);
	int (*install)(__u64 id, struct info *info, int argc, char **argv);
	int pass, i;

	install = dlsym(plugin, "qemu_plugin_install");
	if (*(int *)dlsym(plugin, "qemu_plugin_version") != 7 ||
	    install(1, &info, argc - 2, argv + 2))
		return 1;
	for (pass = 0; pass < 2; pass++) {
		translate(block, translate_data);
		for (i = 0; i < 4; i++)
			if (block[i].execute)
				block[i].execute(0, block[i].data);
	}
	return 0;
}
