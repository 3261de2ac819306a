#include "jinja/sort.h"

#include "jinja/operators.h"

jinja_list jinja_sort(jinja_run *r, jinja_list items, jinja_list keys, bool descends)
{
    size_t count = items.count, *from = jinja_alloc(r, 2 * count * sizeof(*from));
    size_t *to = from + count;
    for (size_t i = 0; i < count; i++)
        from[i] = i;
    for (size_t run = 1; run < count; run *= 2) {
        for (size_t start = 0; start < count; start += 2 * run) {
            size_t middle = TD_MIN(start + run, count), end = TD_MIN(middle + run, count);
            for (size_t left = start, right = middle, i = start; i < end; i++) {
                bool takes_right =
                    right < end && (left == middle ||
                                    jinja_compare(r, descends ? JINJA_GT : JINJA_LT,
                                                  keys.items[from[right]], keys.items[from[left]]));
                to[i] = from[takes_right ? right++ : left++];
            }
        }
        size_t *merged = to;
        to = from;
        from = merged;
    }
    jinja_list sorted = {0};
    for (size_t i = 0; i < count; i++)
        jinja_push(r, &sorted, items.items[from[i]]);
    return sorted;
}
