#include "server/core/ledger.h"

#include <pthread.h>
#include <stdlib.h>

#include "common/cli.h"

#define MIB ((uint64_t)1 << 20)

/* Free memory that new work leaves alone, for what is not counted. Replies may take half of it. */
#define MARGIN_BYTES (12 * MIB)

/* What may be granted between two looks at the machine's free memory. */
#define CREDIT_BYTES MIB

#define SMALL_REPLY_BYTES (MIB / 16)

struct srv_ledger {
    uint64_t (*grammar_bytes)(void *user);
    void *user;
    uint64_t room;
    pthread_mutex_t lock;
    uint64_t held, credit;
};

srv_ledger *srv_ledger_create(uint64_t room, uint64_t (*grammar_bytes)(void *user), void *user)
{
    srv_ledger *ledger = cli_calloc(1, sizeof(*ledger));
    *ledger = (srv_ledger){.grammar_bytes = grammar_bytes, .user = user, .room = room};
    pthread_mutex_init(&ledger->lock, NULL);
    return ledger;
}

void srv_ledger_destroy(srv_ledger *ledger)
{
    if (!ledger)
        return;
    pthread_mutex_destroy(&ledger->lock);
    free(ledger);
}

/* Called locked. */
static bool machine_has(srv_ledger *ledger, uint64_t bytes, uint64_t margin)
{
    if (bytes <= ledger->credit) {
        ledger->credit -= bytes;
        return true;
    }
    /* Other requests and processes may be taking as much at this moment. */
    bytes *= 2;
    uint64_t free_bytes = tandem_host_memory_free();
    ledger->credit = free_bytes >= bytes + MARGIN_BYTES + CREDIT_BYTES ? CREDIT_BYTES : 0;
    return free_bytes >= bytes + margin;
}

static bool refuse(srv_fault *fault, const char *what)
{
    return srv_fail(fault, 503, "out_of_memory", "the server has no memory left for %s", what);
}

bool srv_account_take(srv_account *account, uint64_t bytes, srv_fault *fault)
{
    srv_ledger *ledger = account->ledger;
    if (!ledger)
        return true;
    uint64_t most = ledger->room / 4 * 3;
    if (account->held + bytes > most)
        return srv_fail(fault, 413, "request_too_large",
                        "the request may take %.1f MiB, and the server has %.1f MiB for all "
                        "requests; send less, set max_tokens, or give the server more memory",
                        (double)(account->held + bytes) / MIB, (double)most / MIB);

    uint64_t grammar_bytes = ledger->grammar_bytes(ledger->user);
    pthread_mutex_lock(&ledger->lock);
    bool is_granted =
        ledger->held + grammar_bytes + bytes <= most && machine_has(ledger, bytes, MARGIN_BYTES);
    if (is_granted) {
        ledger->held += bytes;
        account->held += bytes;
    }
    pthread_mutex_unlock(&ledger->lock);
    return is_granted || refuse(fault, "another request; try again later");
}

bool srv_account_take_for_reply(srv_account *account, uint64_t bytes, srv_fault *fault)
{
    srv_ledger *ledger = account->ledger;
    if (!ledger)
        return true;
    pthread_mutex_lock(&ledger->lock);
    uint64_t reply_bytes = account->reply_bytes + bytes;
    bool is_granted = reply_bytes <= SMALL_REPLY_BYTES ||
                      (reply_bytes <= ledger->room / 2 && ledger->held + bytes <= ledger->room &&
                       machine_has(ledger, bytes, MARGIN_BYTES / 2));
    if (is_granted) {
        ledger->held += bytes;
        account->held += bytes;
        account->reply_bytes += bytes;
    }
    pthread_mutex_unlock(&ledger->lock);
    if (is_granted)
        return true;
    if (reply_bytes > ledger->room / 2)
        return srv_fail(fault, 413, "reply_too_large",
                        "the reply has outgrown the memory for one request; ask for less, or "
                        "stream it and read as it comes");
    return refuse(fault, "this reply; try again later");
}

static void give(srv_account *account, uint64_t bytes, uint64_t reply_bytes)
{
    srv_ledger *ledger = account->ledger;
    if (!ledger)
        return;
    pthread_mutex_lock(&ledger->lock);
    ledger->held -= bytes;
    account->held -= bytes;
    account->reply_bytes -= reply_bytes;
    pthread_mutex_unlock(&ledger->lock);
}

void srv_account_give(srv_account *account, uint64_t bytes)
{
    give(account, bytes, 0);
}

void srv_account_give_for_reply(srv_account *account, uint64_t bytes)
{
    give(account, bytes, bytes);
}

void srv_account_close(srv_account *account)
{
    give(account, account->held, account->reply_bytes);
}
