#include "reply/types.h"

#include <string.h>

#include "grammar/cases.h"

#define MAX_WORK 200000U /* a few milliseconds, for which other requests wait */

typedef struct search {
    td_type_query query; /* its path is what is left to follow */
    unsigned types;
} search;

static unsigned types_of_case(const td_case *c, const json_t *value)
{
    if (value && !json_is_object(value) && !json_is_array(value))
        return td_case_may_be(c, value, NULL) ? td_type_of(value) : 0;
    const json_t *list = td_case_values(c);
    unsigned listed = list ? 0 : TD_TYPE_ANY;
    for (size_t i = 0; i < json_array_size(list); i++)
        listed |= td_type_of(json_array_get(list, i));
    return listed & td_case_written_types(c);
}

static void add_item_claims(const td_case *c, td_bytes *ids)
{
    td_claim_id id;
    for (size_t at = 0; (id = td_case_next(c, &at));) {
        const td_claim *claim = td_claim_at(c->claims, id);
        if (claim->kind == TD_CLAIM_ITEMS && claim->index == 0 && !td_is_negation(id))
            td_net_append(c->claims->net, ids, &claim->inner, sizeof(claim->inner));
    }
}

static void visit(td_case *c, void *context)
{
    search *s = context;
    if (s->query.path_size == 0) {
        s->types |= types_of_case(c, s->query.value);
        return;
    }
    unsigned containers = td_case_written_types(c) & (TD_TYPE_OBJECT | TD_TYPE_ARRAY);
    if (!containers)
        return;
    td_bytes ids = {0};
    if (containers == TD_TYPE_ARRAY)
        add_item_claims(c, &ids);
    else
        td_case_member(c, s->query.path, &ids);

    search deeper = *s;
    deeper.query.path += strlen(s->query.path) + 1;
    deeper.query.path_size -= strlen(s->query.path) + 1;
    td_case inner = td_case_within(c);
    td_case_add_all(&inner, &ids);
    td_case_split(&inner, visit, &deeper);
    td_case_destroy(&inner);
    td_bytes_free(&ids);
    s->types = deeper.types;
}

bool td_types_at(td_type_query query, unsigned *out)
{
    *out = TD_TYPE_ANY;
    if (!query.schema)
        return true;
    tandem_error fault;
    td_net net;
    td_net_init(&net, MAX_WORK, &fault);
    td_claims claims;
    td_claim_id root = td_claims_init(&claims, &net, query.schema, true);
    td_case whole = {.claims = &claims};
    search s = {query, 0};
    if (!net.status) {
        td_case_add(&whole, root);
        td_case_split(&whole, visit, &s);
    }
    tandem_status status = net.status;
    if (!status)
        *out = s.types;
    td_case_destroy(&whole);
    td_claims_destroy(&claims);
    td_net_destroy(&net);
    return status != TANDEM_E_NO_MEMORY;
}
