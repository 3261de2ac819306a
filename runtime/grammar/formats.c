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
#define DURATION "P(" SPAN_DATE "(" SPAN_TIME ")?|" SPAN_TIME "|" N "W)"

/* Short enough that a whole name stays within 253 bytes. */
#define LABEL "[a-zA-Z0-9]([-a-zA-Z0-9]{0,38}[a-zA-Z0-9])?"
#define HOST LABEL "(\\." LABEL "){0,5}"
#define EMAIL "[-+\\w]{1,20}(\\.[-+\\w]{1,20}){0,2}@(" LABEL "\\.){1,4}[a-zA-Z]{2,20}"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define HEX "[0-9a-fA-F]"
#define GROUP HEX "{1,4}"
#define IPV6 GROUP "(:" GROUP "){7}|(" GROUP "(:" GROUP "){0,3})?::(" GROUP "(:" GROUP "){0,2})?"

/* RFC 3986, without users and IPv6 hosts. The web's schemes need a host. */
#define PATH_CHAR "([-\\w.~!$&'()*+,;=:@]|%" HEX "{2})"
#define URI_REST "(" PATH_CHAR "|[/?])*"
#define FRAGMENT "(#" URI_REST ")?"
#define NAME "\\w+(-+\\w+)*"
#define PORT "(:(\\d{1,4}|[1-5]\\d{4}))?"
#define URL "([a-z][a-z0-9+]{1,15}://" NAME "(\\." NAME ")*" PORT "|file://)([/?]" URI_REST ")?"
#define URI "(" URL "|(urn|mailto|data|tel|tag|file):/?" PATH_CHAR URI_REST ")" FRAGMENT
#define RELATIVE "([-\\w.~]+([/?]" URI_REST ")?|/(" PATH_CHAR URI_REST ")?)?" FRAGMENT
#define POINTER "(/([^~/]|~[01])*)*"

/* What every dialect of regular expressions takes, with groups two deep. */
#define ESCAPE "\\\\[dDwWsSnrt.\\\\/()\\[\\]{}*+?|^$]"
#define CLASS "\\[\\^?(a-[fz]|A-[FZ]|[01]-9|[^-\\\\\\[\\]^\\x00-\\x1f]|" ESCAPE ")+-?\\]"
#define ATOM "[^\\\\()\\[\\]{}*+?|^$\\x00-\\x1f]|" ESCAPE "|" CLASS
#define REPEAT "(([*+?]|\\{(\\d{1,3},?|[01],[1-9]|[0-2],[2-9]|\\d,[1-9]\\d\\d?)\\})\\?{0,1})?"
#define TERMS(atoms) "((" atoms ")" REPEAT "|[|^$])*"
#define GROUPED(terms) "\\((\\?:)?" terms "\\)"
#define REGEX TERMS(ATOM "|" GROUPED(TERMS(ATOM "|" GROUPED(TERMS(ATOM)))))

/* RFC 6570. */
#define VARIABLE "\\w+(\\*|:[1-9]\\d{0,2})?"
#define TEMPLATE \
    "([-\\w.~!$&()*+,;=:@/?#]|%" HEX "{2}|\\{[+#./;?&]?" VARIABLE "(," VARIABLE ")*\\})*"

#define WHOLE(pattern) "^(" pattern ")$"

const td_string_format *td_string_format_find(const char *name)
{
    static const td_string_format formats[] = {
        {"date", WHOLE(DATE), "^\\d{4}-\\d\\d-\\d\\d$"},
        {"time", WHOLE(TIME), "^\\d\\d:\\d\\d:\\d\\d"},
        {"date-time", WHOLE(DATE "T" TIME), "^\\d{4}-\\d\\d-\\d\\d[Tt ]"},
        {"duration", WHOLE(DURATION), "^[-+]?P"},
        {"email", WHOLE(EMAIL), "@"},
        {"idn-email", WHOLE(EMAIL), "@"},
        {"hostname", WHOLE(HOST), "^[-.\\w]+$"},
        {"idn-hostname", WHOLE(HOST), "^[^ :/]+$"},
        {"ipv4", WHOLE(OCTET "(\\." OCTET "){3}"), "^\\d+(\\.\\d+){3}$"},
        {"ipv6", WHOLE(IPV6), ":.*:"},
        {"uuid", WHOLE(HEX "{8}(-" HEX "{4}){3}-" HEX "{12}"), "^[-0-9a-fA-F]{36}$"},
        {"uri", WHOLE(URI), "^[a-zA-Z][-+.a-zA-Z0-9]*:"},
        {"iri", WHOLE(URI), "^[a-zA-Z][-+.a-zA-Z0-9]*:"},
        {"uri-reference", WHOLE(URI "|" RELATIVE), "^[^ ]*$"},
        {"iri-reference", WHOLE(URI "|" RELATIVE), "^[^ ]*$"},
        {"json-pointer", WHOLE(POINTER), "^/|^$"},
        {"relative-json-pointer", WHOLE("(0|[1-9]\\d*)(#|" POINTER ")"), "^\\d"},
        {"uri-template", WHOLE(TEMPLATE), ""},
        {"regex", WHOLE(REGEX), ""},
    };
    for (size_t i = 0; i < TD_COUNT(formats); i++) {
        if (strcmp(name, formats[i].name) == 0)
            return &formats[i];
    }
    return NULL;
}
