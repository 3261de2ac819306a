/* What keywords.c and combiners.c share while they read one keyword of a schema. */
#ifndef TD_GRAMMAR_READING_H
#define TD_GRAMMAR_READING_H

#include "grammar/claims.h"

typedef struct td_reading {
    td_claims *claims;
    td_net *net;
    td_claim_id id; /* of the schema */
    json_t *schema;
    const char *keyword;
    json_t *value;
    unsigned types; /* that the keyword is about */
    td_bytes parts; /* td_claim_id: what the schema says so far */
} td_reading;

/* Keywords that combine schemas. Each adds to `parts`. */
void td_read_ref(td_reading *r);
void td_read_all_of(td_reading *r);
void td_read_any_of(td_reading *r);
void td_read_one_of(td_reading *r);
void td_read_not(td_reading *r);
void td_read_if(td_reading *r);
void td_read_dependencies(td_reading *r);
void td_read_contains(td_reading *r);
void td_read_enum(td_reading *r);
void td_read_const(td_reading *r);

static inline void td_reading_say(td_reading *r, td_claim_id id)
{
    td_net_append(r->net, &r->parts, &id, sizeof(id));
}

/* A plain claim that stands at the keyword. */
static inline td_claim_id td_reading_claim(td_reading *r, td_claim claim)
{
    if (!claim.types && claim.kind != TD_CLAIM_TYPES)
        claim.types = (uint8_t)r->types;
    claim.path.parent = r->id;
    claim.path.keyword = r->keyword;
    return td_claims_add(r->claims, claim);
}

/* A schema in the keyword's value. `name` and `position` are as in td_claim_path. */
static inline td_claim_id td_reading_schema(td_reading *r, json_t *schema, const char *name,
                                            size_t position)
{
    return td_claims_of_schema(r->claims, schema,
                               (td_claim_path){r->id, (uint32_t)position, r->keyword, name});
}

/* That it has each member of a list of names. */
void td_reading_require(td_reading *r, const json_t *names);

#endif
