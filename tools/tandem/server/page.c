#include "server/page.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/sampling.h"
#include "server/core/values.h"

#define PLACEHOLDER "%NONCE%"

void srv_page_write(cli_text *page, cli_text *policy)
{
    char nonce[33];
    snprintf(nonce, sizeof(nonce), "%016" PRIx64 "%016" PRIx64, cli_random(), cli_random());
    const char *rest = srv_page_template;
    for (const char *at; (at = strstr(rest, PLACEHOLDER)) != NULL; rest = at + strlen(PLACEHOLDER))
        srv_print(page, "%.*s%s", (int)(at - rest), rest, nonce);
    srv_print(page, "%s", rest);
    srv_print(policy,
              "default-src 'none'; connect-src 'self'; img-src data:; style-src 'nonce-%s'; "
              "script-src 'nonce-%s'; frame-ancestors 'none'; form-action 'none'",
              nonce, nonce);
}
