// SPDX-License-Identifier: GPL-2.0-only
/*
 * Benchmark for the syscall audit path. Not for production.
 *
 * Reading audit_benchmark/run in debugfs calls the real audit hooks for
 * syscall entry and exit in a loop, as the reading task and under the loaded
 * rules. Reading audit_benchmark/cachesets counts the rules on the exit list
 * by the L1d set that their first cache line falls in.
 *
 * The calls are made up, so a rule that matches one logs a syscall that never
 * happened. The read() that runs them is audited as two calls.
 */

#include <linux/audit.h>
#include <linux/capability.h>
#include <linux/debugfs.h>
#include <linux/module.h>
#include <linux/rculist.h>
#include <linux/sched/signal.h>
#include <linux/seq_file.h>
#include <linux/sizes.h>
#include <linux/timekeeping.h>
#include <linux/unistd.h>
#include <linux/vmalloc.h>

#include "audit.h"

/* Before Linux 5.5, io_uring has only kernel threads. */
#ifndef PF_IO_WORKER
#define PF_IO_WORKER	0
#endif

#define MAX_LOOPS	1000000
#define CHUNK_LOOPS	10000U
#define MAX_RUNS	1000
#define MAX_WSS_KB	SZ_1M
#define LINE_BYTES	64
#define CACHE_SETS	64

#ifdef __NR_getpid
static int nr = __NR_getpid;
#else
static int nr;
#endif
module_param(nr, int, 0600);
MODULE_PARM_DESC(nr, "Syscall number to present to audit (default: getpid)");

static unsigned int loops = 10000;
module_param(loops, uint, 0600);
MODULE_PARM_DESC(loops, "Calls in each run");

static unsigned int runs = 20;
module_param(runs, uint, 0600);
MODULE_PARM_DESC(runs, "Runs to report, after one to warm up");

static unsigned int working_set_kb;
module_param(working_set_kb, uint, 0600);
MODULE_PARM_DESC(working_set_kb, "KiB of memory to touch before each call");

struct bench {
	int nr;
	unsigned int loops;
	unsigned int runs;
	size_t size;
	u8 *working_set;
};

static struct dentry *bench_dir;

static __always_inline void bench_call(int major)
{
	audit_syscall_entry(major, 0, 0, 0, 0);
	if (audit_context())
		__audit_syscall_exit(1, 0);
	barrier();
}

static void bench_warm(const struct bench *b, u64 *ns)
{
	unsigned int left, chunk, i;
	int major = b->nr;
	u64 start;

	for (left = b->loops; left && !fatal_signal_pending(current); left -= chunk) {
		chunk = min(left, CHUNK_LOOPS);
		start = ktime_get_ns();
		for (i = 0; i < chunk; i++)
			bench_call(major);
		*ns += ktime_get_ns() - start;
		cond_resched();
	}
}

/*
 * Touching the working set takes far longer than a call, so each call is timed
 * alone. An empty interval next to it tells what the clock itself adds.
 */
static void bench_cold(const struct bench *b, u64 *ns, u64 *clock_ns)
{
	u64 empty, start, end;
	unsigned int i;
	size_t pos;

	for (i = 0; i < b->loops && !fatal_signal_pending(current); i++) {
		cond_resched();
		for (pos = 0; pos < b->size; pos += LINE_BYTES)
			WRITE_ONCE(b->working_set[pos], b->working_set[pos] + 1);

		/* Bring the clock's own code and data back into the cache. */
		ktime_get_ns();
		ktime_get_ns();

		empty = ktime_get_ns();
		start = ktime_get_ns();
		bench_call(b->nr);
		end = ktime_get_ns();
		*ns += end - start;
		*clock_ns += start - empty;
	}
}

static int bench_report(struct seq_file *m, const struct bench *b)
{
	unsigned int run;

	for (run = 0; run <= b->runs; run++) {
		u64 ns = 0, clock_ns = 0;

		if (b->size)
			bench_cold(b, &ns, &clock_ns);
		else
			bench_warm(b, &ns);
		if (fatal_signal_pending(current))
			return -EINTR;
		if (run)
			seq_printf(m, "calls=%u ns=%llu clock_ns=%llu\n",
				   b->loops, ns, clock_ns);
	}
	return 0;
}

static unsigned int bench_exit_rules(void)
{
	unsigned int count = 0;
	struct audit_entry *e;

	rcu_read_lock();
	list_for_each_entry_rcu(e, &audit_filter_list[AUDIT_FILTER_EXIT], list)
		count++;
	rcu_read_unlock();
	return count;
}

static int bench_run_show(struct seq_file *m, void *unused)
{
	struct audit_context *ctx = audit_context();
	struct bench b = {
		.nr = READ_ONCE(nr),
		.loops = READ_ONCE(loops),
		.runs = READ_ONCE(runs),
	};
	unsigned int kb = READ_ONCE(working_set_kb);
	unsigned long argv[4] = { };
	int major = 0, err;

	if (!b.loops || b.loops > MAX_LOOPS || !b.runs || b.runs > MAX_RUNS ||
	    kb > MAX_WSS_KB)
		return -EINVAL;

	/*
	 * Only a plain read() can be set aside and resumed as below. io_uring
	 * reads from a worker or, if the file is non-blocking, from task work.
	 */
	if ((current->flags & (PF_KTHREAD | PF_IO_WORKER)) ||
	    (m->file->f_flags & O_NONBLOCK))
		return -EOPNOTSUPP;

	b.size = (size_t)kb * SZ_1K;
	if (b.size) {
		b.working_set = vzalloc(b.size);
		if (!b.working_set)
			return -ENOMEM;
	}

	seq_printf(m, "nr=%d working_set_kb=%u context=%d exit_rules=%u\n",
		   b.nr, kb, !!ctx, bench_exit_rules());

	/*
	 * Audited syscalls do not nest, so end this read() as far as audit can
	 * tell, and begin it again afterwards.
	 */
	if (ctx) {
		major = ctx->major;
		memcpy(argv, ctx->argv, sizeof(argv));
		__audit_syscall_exit(1, 0);
	}
	err = bench_report(m, &b);
	audit_syscall_entry(major, argv[0], argv[1], argv[2], argv[3]);

	vfree(b.working_set);
	return err;
}

static int bench_run_open(struct inode *inode, struct file *file)
{
	if (!capable(CAP_AUDIT_CONTROL))
		return -EPERM;

	/* seq_file would run the benchmark again if the buffer overflowed. */
	return single_open_size(file, bench_run_show, NULL, (MAX_RUNS + 1) * 80);
}

static const struct file_operations bench_run_fops = {
	.owner		= THIS_MODULE,
	.open		= bench_run_open,
	.read		= seq_read,
	.llseek		= seq_lseek,
	.release	= single_release,
};

/* One count for each set, for the entries and then for this task's context. */
static int bench_cachesets_show(struct seq_file *m, void *unused)
{
	unsigned long ctx = (unsigned long)audit_context();
	unsigned int count[CACHE_SETS] = { };
	struct audit_entry *e;
	unsigned int set;

	rcu_read_lock();
	list_for_each_entry_rcu(e, &audit_filter_list[AUDIT_FILTER_EXIT], list)
		count[(unsigned long)e / LINE_BYTES % CACHE_SETS]++;
	rcu_read_unlock();

	seq_puts(m, "rules");
	for (set = 0; set < CACHE_SETS; set++)
		seq_printf(m, " %u", count[set]);
	seq_puts(m, "\ncontext");
	for (set = 0; set < CACHE_SETS; set++)
		seq_printf(m, " %d", ctx && ctx / LINE_BYTES % CACHE_SETS == set);
	seq_putc(m, '\n');
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(bench_cachesets);

static int __init audit_benchmark_init(void)
{
	bench_dir = debugfs_create_dir("audit_benchmark", NULL);
	debugfs_create_file("run", 0400, bench_dir, NULL, &bench_run_fops);
	debugfs_create_file("cachesets", 0400, bench_dir, NULL,
			    &bench_cachesets_fops);
	pr_notice("audit_benchmark: loaded; not for production systems\n");
	return 0;
}
module_init(audit_benchmark_init);

static void __exit audit_benchmark_exit(void)
{
	debugfs_remove_recursive(bench_dir);
}
module_exit(audit_benchmark_exit);

MODULE_DESCRIPTION("Benchmark for the syscall audit path (not for production)");
MODULE_LICENSE("GPL");
