/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * How a guest program talks to the plugin: by a NOP with a telling
 * constant, which does nothing on any other machine.
 */
#ifndef MARKS_H
#define MARKS_H

/* Start to watch. This takes effect a few instructions later, so warm up. */
#define MARK_ARM	0x41504d30
/* What runs between these two is one window. They do not count themselves. */
#define MARK_BEGIN	0x41504d31
#define MARK_END	0x41504d32

#ifdef __aarch64__
#define MARK_TEXT(number)	"movz xzr, " #number " & 0xffff\n"
#else
#define MARK_TEXT(number)	"nopl " #number "(%%rax)\n"
#endif
#define MARK_ASM(mark)		MARK_TEXT(mark)
#define MARK(mark)		({ asm volatile(MARK_ASM(mark) ::: "memory"); })

#endif
