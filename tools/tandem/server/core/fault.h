/* Why a request is not served. A protocol writes it in its own shape. */
#ifndef TD_SERVER_CORE_FAULT_H
#define TD_SERVER_CORE_FAULT_H

#include <jansson.h>

#include "tandem/tandem.h"

#define SRV_CLIENT_LEFT 499U /* nginx's status for it; only the log sees it */

typedef struct srv_fault {
    unsigned status;  /* of HTTP; 0 if nothing is wrong */
    const char *code; /* may be NULL */
    char param[400], message[1100];
} srv_fault;

/* Where a body has a value, such as "tools[2].name". A long one is cut short. */
typedef struct srv_path {
    char text[256];
} srv_path;

__attribute__((format(printf, 1, 2))) srv_path srv_path_of(const char *format, ...);

/* These return false. The first is a 400, whose message starts with the field's path. */
__attribute__((format(printf, 3, 4))) bool srv_refuse(srv_fault *fault, const char *param,
                                                      const char *format, ...);
__attribute__((format(printf, 4, 5))) bool srv_fail(srv_fault *fault, unsigned status,
                                                    const char *code, const char *format, ...);
bool srv_fail_shutting_down(srv_fault *fault);
bool srv_fail_queue_full(srv_fault *fault, size_t waiting);

/* A failure of the library. It is the fault of the request's field that the message starts with, or
 * else of `param`. */
bool srv_blame(srv_fault *fault, const tandem_error *err, const json_t *request, const char *param);

/* In OpenAI's shape, which routes that belong to no protocol use too. */
json_t *srv_fault_json(const srv_fault *fault);

#endif
