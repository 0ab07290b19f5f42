# SPDX-License-Identifier: GPL-2.0
CFLAGS += -O2 -Wall $(KHDR_INCLUDES)
# 32-bit calls need addresses below 4 GiB.
LDFLAGS += -no-pie

ifneq ($(filter x86_64% aarch64%,$(shell $(CC) -dumpmachine)),)
TEST_GEN_PROGS := audit_records
TEST_FILES := scenarios policy.conf profiles
endif

include ../lib.mk

# Older versions of lib.mk pass every prerequisite to the compiler.
$(OUTPUT)/audit_records: $(wildcard *.c *.h)
	$(CC) $(CFLAGS) $(CPPFLAGS) $(LDFLAGS) $(filter %.c,$^) $(LDLIBS) -o $@
