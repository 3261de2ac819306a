#include "grammar/formats.h"

#include <string.h>

#include "base/arith.h"

/* RFC 3339, for the years 1000 to 9999 and without leap seconds. */
#define LEAP_YEAR "([1-9]\\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)"
#define DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "([1-9]\\d{3}-" DAY "|" LEAP_YEAR "-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[-+]" CLOCK ")"
#define N "\\d{1,9}"
#define SPAN_DATE "(" N "D|" N "M(" N "D)?|" N "Y(" N "M(" N "D)?)?)"
#define SPAN_TIME "T(" N "S|" N "M(" N "S)?|" N "H(" N "M(" N "S)?)?)"

#define LABEL "[a-zA-Z0-9]([-a-zA-Z0-9]{0,38}[a-zA-Z0-9])?"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define HEX "[0-9a-fA-F]"
#define GROUP HEX "{1,4}"
#define URI_CHAR "([-\\w.~!$&'()*+,;=:@/?]|%" HEX "{2})"

const char *td_format_pattern(const char *name)
{
    static const struct {
        const char *name, *pattern;
    } formats[] = {
        {"date", DATE},
        {"time", TIME},
        {"date-time", DATE "T" TIME},
        {"duration", "P(" SPAN_DATE "(" SPAN_TIME ")?|" SPAN_TIME "|" N "W)"},
        {"email", "[-+\\w]{1,20}(\\.[-+\\w]{1,20}){0,2}@(" LABEL "\\.){1,4}[a-zA-Z]{2,20}"},
        {"hostname", LABEL "(\\." LABEL "){0,5}"},
        {"ipv4", OCTET "(\\." OCTET "){3}"},
        {"ipv6",
         GROUP "(:" GROUP "){7}|(" GROUP "(:" GROUP "){0,3})?::(" GROUP "(:" GROUP "){0,2})?"},
        {"uuid", HEX "{8}(-" HEX "{4}){3}-" HEX "{12}"},
        {"uri", "[a-z]{2,10}://" LABEL "(\\." LABEL "){0,5}(:\\d{1,4})?([/?]" URI_CHAR
                "*)?(#" URI_CHAR "*)?"},
    };
    for (size_t i = 0; i < TD_COUNT(formats); i++) {
        if (strcmp(name, formats[i].name) == 0)
            return formats[i].pattern;
    }
    return NULL;
}
