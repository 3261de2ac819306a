#include "text/dialect.h"

#include <stdio.h>
#include <string.h>

#include "base/arith.h"

/* What Unicode 15 and 16 added to the categories that tokenizers split by. `tokenizers` knows
 * these, and PCRE2 from 10.40 to 10.42 does not. */
static const struct {
    const char *category, *ranges;
} recent[] = {
    {"Lu", "1C89 A7CB-A7CC A7DA A7DC 10D50-10D65"},
    {"Ll", "1C8A A7CD A7DB 10D70-10D85 1DF25-1DF2A"},
    {"Lm", "10D4E 10D6F 16D40-16D42 16D6B-16D6C 1E030-1E06D 1E4EB"},
    {"Lo", "105C0-105F3 10D4A-10D4D 10D4F 10EC2-10EC4 1123F-11240 11380-11389 1138B 1138E "
           "11390-113B5 113B7 113D1 113D3 11BC0-11BE0 11F02 11F04-11F10 11F12-11F33 1342F "
           "13441-13446 13460-143FA 16100-1611D 16D43-16D6A 18CFF 1B132 1B155 1E4D0-1E4EA "
           "1E5D0-1E5ED 1E5F0 2B739 2EBF0-2EE5D 31350-323AF"},
    {"M", "897 CF3 ECE 10D69-10D6D 10EFC-10EFF 11241 113B8-113C0 113C2 113C5 113C7-113CA "
          "113CC-113D0 113D2 113E1-113E2 11F00-11F01 11F03 11F34-11F3A 11F3E-11F42 11F5A 13440 "
          "13447-13455 1611E-1612F 1E08F 1E4EC-1E4EF 1E5EE-1E5EF"},
    {"N", "10D40-10D49 116D0-116E3 11BF0-11BF9 11F50-11F59 16130-16139 16D70-16D79 1CCF0-1CCF9 "
          "1D2C0-1D2D3 1E4F0-1E4F9 1E5F1-1E5FA"},
    {"P", "1B4E-1B4F 1B7F 10D6E 113D4-113D5 113D7-113D8 11B00-11B09 11BE1 11F43-11F4F "
          "16D6D-16D6F 1E5FF"},
};

const char *td_dialect_foreign_construct(const char *source)
{
    bool in_class = false;
    for (const char *at = source; *at; at++) {
        if (at[0] == '\\' && at[1]) {
            if (strchr("wWbBhHvVKQE", *++at))
                return at - 1;
        } else if (in_class ? *at == '[' || strncmp(at, "&&", 2) == 0
                            : strncmp(at, "(?m", 3) == 0 || strncmp(at, "(*", 2) == 0) {
            return at;
        } else if (*at == '[' || *at == ']') {
            in_class = *at == '[';
        }
    }
    return NULL;
}

static bool append_ranges(const char *ranges, td_bytes *out)
{
    bool stored = true;
    for (const char *at = ranges; *at; at += *at != '\0') {
        int digits = (int)strcspn(at, "- ");
        char point[16];
        snprintf(point, sizeof(point), "\\x{%.*s}%s", digits, at, at[digits] == '-' ? "-" : "");
        stored &= td_bytes_append_text(out, point);
        at += digits;
    }
    return stored;
}

/* `escape` is \p{...}, of `length` bytes. L stands for Lu, Ll and the rest. */
static bool append_category(const char *escape, size_t length, bool in_class, td_bytes *out)
{
    size_t letters = length - strlen("\\p{}");
    bool stored =
        td_bytes_append_text(out, in_class ? "" : "[") && td_bytes_append(out, escape, length);
    for (size_t i = 0; i < TD_COUNT(recent); i++) {
        if (letters && strncmp(recent[i].category, escape + strlen("\\p{"), letters) == 0)
            stored &= append_ranges(recent[i].ranges, out);
    }
    return stored && td_bytes_append_text(out, in_class ? "" : "]");
}

bool td_dialect_translate(const char *source, td_bytes *out)
{
    bool stored = true, in_class = false;
    size_t length;
    for (const char *at = source; *at; at += length) {
        length = at[0] == '\\' && at[1] ? 2 : 1;
        if (strncmp(at, "\\p{", 3) == 0 && strchr(at, '}')) {
            length = strcspn(at, "}") + 1;
            stored &= append_category(at, length, in_class, out);
        } else if (length == 2 && (at[1] == 's' || at[1] == 'S')) {
            /* PCRE2's \s includes U+180E; Oniguruma's is Unicode's White_Space, which does not. */
            stored &=
                td_bytes_append_text(out, at[1] == 's' ? "\\p{White_Space}" : "\\P{White_Space}");
        } else {
            in_class = *at == '[' || (in_class && *at != ']');
            stored &= td_bytes_append(out, at, length);
        }
    }
    return stored && td_bytes_append(out, "", 1);
}
