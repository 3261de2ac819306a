/* One request over HTTP: its head, its body, and sending the response. These are libmicrohttpd's
 * callbacks, and their `user` is the srv_server. A connection that is not among the server's
 * `connections` is in the overflow (gate.h). */
#ifndef TD_SERVER_HTTP_H
#define TD_SERVER_HTTP_H

#include <microhttpd.h>

/* Called for the head, for each part of the body, and once more at its end. */
enum MHD_Result srv_http_on_request(void *user, struct MHD_Connection *c, const char *path,
                                    const char *method, const char *version, const char *data,
                                    size_t *size, void **state);

void srv_http_on_request_end(void *user, struct MHD_Connection *c, void **state,
                             enum MHD_RequestTerminationCode how);

#endif
