/* The environment variables of huggingface_hub. */
#ifndef TD_HUB_SETTINGS_H
#define TD_HUB_SETTINGS_H

#include "hub/message.h"

typedef struct hub_settings {
    hub_text cache;      /* an absolute path */
    hub_text endpoint;   /* without a final "/" */
    hub_text token;      /* may be empty */
    const char *ca_file; /* NULL for the system's certificates */
    long stall_s;        /* how long a server may stay silent */
    bool is_offline;
} hub_settings;

bool hub_settings_read(hub_settings *out, tandem_error *err);

#endif
