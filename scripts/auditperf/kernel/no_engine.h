/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Takes the place of <openssl/engine.h> on a host that has none. sign-file and
 * extract-cert use an engine only for a pkcs11: key, which then fails to load.
 */
#ifndef NO_ENGINE_H
#define NO_ENGINE_H

#include <openssl/evp.h>

#define ENGINE_load_builtin_engines()	((void)0)
#define ENGINE_by_id(...)		((ENGINE *)0)
#define ENGINE_init(...)		0
#define ENGINE_ctrl_cmd_string(...)	0
#define ENGINE_ctrl_cmd(...)		((void)0)
#define ENGINE_load_private_key(...)	((EVP_PKEY *)0)

#endif
