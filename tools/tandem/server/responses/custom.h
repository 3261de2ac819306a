/* The input of a custom tool, from the arguments that the model writes for it, as they come. */
#ifndef TD_SERVER_RESPONSES_CUSTOM_H
#define TD_SERVER_RESPONSES_CUSTOM_H

#include "common/input.h"

/* Zero is one that has been given nothing. */
typedef struct srv_custom_input {
    cli_text held; /* for free() */
    bool has_begun;
} srv_custom_input;

/* Takes more whole characters of an object whose one member is a string, and appends to `out` what
 * is now known of that string. */
void srv_custom_input_push(srv_custom_input *input, cli_text more, cli_text *out);

#endif
