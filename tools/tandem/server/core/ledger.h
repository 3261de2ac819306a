/* The memory that requests hold outside the KV cache: bodies, what is parsed from them, grammars,
 * prompts, and replies that their clients have not read.
 *
 * Each request has an account, and asks before it takes much. The sizes are estimates from above.
 * New work may fill three quarters of the room, so that what has been let in can finish. Whatever
 * the room, nothing is granted that the machine no longer has free. Any thread may call. */
#ifndef TD_SERVER_CORE_LEDGER_H
#define TD_SERVER_CORE_LEDGER_H

#include "server/core/fault.h"

typedef struct srv_ledger srv_ledger;

/* Zero but for the ledger is an empty one. Without a ledger, everything is granted. */
typedef struct srv_account {
    srv_ledger *ledger;
    uint64_t held;
    uint64_t reply_bytes; /* of `held` */
} srv_account;

/* The engines' compiled grammars count as held, and `grammar_bytes` says how large they are. */
srv_ledger *srv_ledger_create(uint64_t room, uint64_t (*grammar_bytes)(void *user), void *user);
void srv_ledger_destroy(srv_ledger *ledger);

/* For new work. The fault is a 503, or a 413 if there could never be room. */
bool srv_account_take(srv_account *account, uint64_t bytes, srv_fault *fault);
void srv_account_give(srv_account *account, uint64_t bytes);

/* For replies under way. Small ones are always granted, so only those that hold much fail.
 * One request may have half of the room. */
bool srv_account_take_for_reply(srv_account *account, uint64_t bytes, srv_fault *fault);
void srv_account_give_for_reply(srv_account *account, uint64_t bytes);

/* Gives back all that it holds. */
void srv_account_close(srv_account *account);

#endif
