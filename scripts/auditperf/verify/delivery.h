/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DELIVERY_H
#define DELIVERY_H

#include "records.h"

/* delivery_calls.c: what a worker does. Each starts in the directory ROOT. */
void call_once(void);
void call_burst(void);
void call_each_kind(void);
void call_with_names(void);
void call_in_directories(void);
void call_with_arguments(void);
void call_with_values(void);
void call_at_set_times(void);
void call_without_memory(void);

#endif
