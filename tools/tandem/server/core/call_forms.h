/* The ways in which models write a call of a tool. */
#ifndef TD_SERVER_CORE_CALL_FORMS_H
#define TD_SERVER_CORE_CALL_FORMS_H

#include "common/chat_template.h"

typedef struct srv_call_form {
    const char *sign;   /* what a template of this form writes for the probe */
    const char *marker; /* before the first call; if it is empty, `before_name` serves */
    const char *before_name;

    /* Grammars: after the marker; around a call's arguments; between calls; and after the last. */
    const char *open, *after_name, *after_arguments, *between, *close;

    /* If set, a reply is either text or one call, which may start without the marker. This text
     * follows the name. */
    const char *bare_after_name;
    bool has_short_ids; /* of nine letters or digits */
} srv_call_form;

/* Renders a call, and looks at it. NULL if the form is unknown. */
const srv_call_form *srv_call_form_of(const cli_template *template, bool *shows_calls);

#define SRV_CALL_ID_SIZE 32

/* `form` may be NULL. */
void srv_call_id(const srv_call_form *form, uint64_t bits, char id[SRV_CALL_ID_SIZE]);

#endif
