#include "diagnostics/simulate/lines.h"

#include <stdbool.h>
#include <stdio.h>

void sim_lines_add(sim_lines *lines, size_t line)
{
    if (line <= lines->latest)
        return;
    lines->latest = line;
    if (lines->run_count && lines->runs[lines->run_count - 1].last + 1 == line) {
        lines->runs[lines->run_count - 1].last = line;
    } else if (lines->run_count < SIM_LISTED_RUNS) {
        lines->runs[lines->run_count].first = lines->runs[lines->run_count].last = line;
        lines->run_count++;
    } else {
        lines->unlisted++;
    }
}

sim_lines_text sim_lines_describe(const sim_lines *lines)
{
    sim_lines_text out;
    char *at = out.text, *end = out.text + sizeof(out.text);
    bool is_one = lines->latest == lines->runs[0].first;
    at += snprintf(at, (size_t)(end - at), "%s", is_one ? "line" : "lines");
    for (size_t i = 0; i < lines->run_count; i++) {
        at += snprintf(at, (size_t)(end - at), "%s %zu", i ? "," : "", lines->runs[i].first);
        if (lines->runs[i].last > lines->runs[i].first)
            at += snprintf(at, (size_t)(end - at), "-%zu", lines->runs[i].last);
    }
    if (lines->unlisted)
        snprintf(at, (size_t)(end - at), " and %zu more", lines->unlisted);
    return out;
}
