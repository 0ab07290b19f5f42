/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The part of QEMU's plugin interface that we call. Debian ships no header.
 * Plugin ids are 64-bit numbers and memory descriptions are 32-bit ones.
 */
#ifndef QEMU_API_H
#define QEMU_API_H

#include <linux/types.h>
#include <stdbool.h>
#include <stddef.h>

/* These declarations hold up to this version of the interface. */
#define NEWEST_API	7
#define CB_NO_REGS	0
#define MEM_RW		3

struct qemu_info {
	const char *target;
	int oldest_api;
	int api;
	bool system_emulation;
	int cpus;
};

struct qemu_tb;
struct qemu_insn;

/*
 * Version 7 gives these two callbacks a pointer of ours in place of the id.
 * Older versions never look at the register that carries `data`.
 */
#if PLUGIN_API >= 7
#define TRANSLATE_PARAMETERS	struct qemu_tb *tb, void *unused
#else
#define TRANSLATE_PARAMETERS	__u64 unused, struct qemu_tb *tb
#endif

void qemu_plugin_reset(__u64 id, void (*done)(void), void *data);
void qemu_plugin_register_vcpu_tb_trans_cb(__u64 id, void (*cb)(TRANSLATE_PARAMETERS), void *data);
void qemu_plugin_register_vcpu_insn_exec_cb(struct qemu_insn *insn,
					    void (*cb)(unsigned int cpu, void *data),
					    int flags, void *data);
void qemu_plugin_register_vcpu_mem_cb(struct qemu_insn *insn,
				      void (*cb)(unsigned int cpu, __u32 info, __u64 address,
						 void *data),
				      int flags, int rw, void *data);
size_t qemu_plugin_tb_n_insns(const struct qemu_tb *tb);
struct qemu_insn *qemu_plugin_tb_get_insn(const struct qemu_tb *tb, size_t index);
size_t qemu_plugin_insn_size(const struct qemu_insn *insn);
__u64 qemu_plugin_insn_vaddr(const struct qemu_insn *insn);
bool qemu_plugin_mem_is_store(__u32 info);
unsigned int qemu_plugin_mem_size_shift(__u32 info);

#if PLUGIN_API >= 3
size_t qemu_plugin_insn_data(const struct qemu_insn *insn, void *bytes, size_t size);
#else
const void *qemu_plugin_insn_data(const struct qemu_insn *insn);
#endif

#endif
