// SPDX-License-Identifier: GPL-2.0
/*
 * Holds a task in the middle of an audit rule. For test guests only.
 *
 * auditsc.c is compiled to call audit_hold_comparator() for audit_comparator().
 * A task that has armed the hold stops there, inside its RCU read section, when
 * it reaches a field whose value is HOLD_VALUE. Commands are single letters,
 * written to audit_hold in debugfs.
 *
 * audit_next_pid, beside it, takes a binary pid_t. It fixes the pids in records
 * on a kernel whose clone3() cannot.
 */
#include <linux/audit.h>
#include <linux/completion.h>
#include <linux/debugfs.h>
#include <linux/irqflags.h>
#include <linux/pid_namespace.h>
#include <linux/smp.h>
#include <linux/uaccess.h>

#include "audit.h"

#define HOLD_VALUE 0x401d401d

static struct task_struct *armed;
static DECLARE_COMPLETION(arrived);
static bool holding;

static void hold(void)
{
	WRITE_ONCE(armed, NULL);
	WRITE_ONCE(holding, true);
	preempt_disable();
	complete(&arrived);
	/* Spinning would take a host CPU from the emulator. */
	local_irq_disable();
	while (READ_ONCE(holding)) {
		safe_halt();
		local_irq_disable();
	}
	local_irq_enable();
	preempt_enable();
}

int audit_hold_comparator(u32 left, u32 op, u32 right)
{
	if (right == HOLD_VALUE && READ_ONCE(armed) == current)
		hold();
	return audit_comparator(left, op, right);
}

static void wake(void *unused)
{
}

static int obey(char command)
{
	switch (command) {
	case 'a':	/* arm, for the calling task */
		WRITE_ONCE(armed, current);
		return 0;
	case 'd':	/* disarm, after the call */
		if (xchg(&armed, NULL))
			complete(&arrived);
		return 0;
	case 'w':	/* wait until that task is held, or has got past */
		return wait_for_completion_killable(&arrived) ?: READ_ONCE(holding) ? 0 : -ESRCH;
	case 'r':	/* release it */
		WRITE_ONCE(holding, false);
		smp_call_function(wake, NULL, false);
		return 0;
	case 'u':
		/*
		 * Replace the labelled rules, as a policy reload does at its
		 * end. A whole one would first wait for the held task.
		 */
		return audit_update_lsm_rules();
	}
	return -EINVAL;
}

static ssize_t hold_write(struct file *file, const char __user *text, size_t size, loff_t *pos)
{
	char command;

	if (!size || get_user(command, text))
		return -EFAULT;
	return obey(command) ?: 1;
}

static const struct file_operations hold_fops = {
	.write = hold_write,
};

static ssize_t next_pid_write(struct file *file, const char __user *data, size_t size, loff_t *pos)
{
	pid_t pid;

	if (size != sizeof(pid) || copy_from_user(&pid, data, size))
		return -EINVAL;
	idr_set_cursor(&init_pid_ns.idr, pid);
	return size;
}

static const struct file_operations next_pid_fops = {
	.write = next_pid_write,
};

static int __init audit_hold_init(void)
{
	debugfs_create_file("audit_hold", 0200, NULL, NULL, &hold_fops);
	debugfs_create_file("audit_next_pid", 0200, NULL, NULL, &next_pid_fops);
	return 0;
}
late_initcall(audit_hold_init);
