/* A JSON Schema as logic.
 *
 * A *claim* is one thing that a schema says of a value. A *plain* claim comes from one keyword,
 * such as `minimum`, and holds for any value of a type that it is not about. A *group* says that
 * all, or any, of its parts hold. Every other way of combining schemas (`oneOf`, `if`,
 * `dependencies`, `nullable`, `$ref`) is read into groups and negations, so nothing after this
 * knows of them.
 *
 * A schema is read when it is first looked at, so one that refers to itself needs no care here.
 * These functions fail through the net. */
#ifndef TD_GRAMMAR_CLAIMS_H
#define TD_GRAMMAR_CLAIMS_H

#include <jansson.h>

#include "grammar/table.h"

enum {
    TD_TYPE_NULL = 1,
    TD_TYPE_BOOLEAN = 2,
    TD_TYPE_INTEGER = 4,
    TD_TYPE_FRACTION = 8,
    TD_TYPE_NUMBER = TD_TYPE_INTEGER | TD_TYPE_FRACTION,
    TD_TYPE_STRING = 16,
    TD_TYPE_ARRAY = 32,
    TD_TYPE_OBJECT = 64,
    TD_TYPE_ANY = 127,
};

/* Twice a claim's number, plus one for its negation. */
typedef uint32_t td_claim_id;

enum {
    TD_ALWAYS = 0,
    TD_NEVER = 1,
    TD_PASSED_OVER = 2, /* what a loose schema cannot enforce: it holds, and so does its negation */
};

typedef enum td_claim_kind {
    TD_CLAIM_UNREAD, /* the schema `json` */
    TD_CLAIM_ALL,
    TD_CLAIM_ANY,
    TD_CLAIM_TYPES,    /* it has one of `types` */
    TD_CLAIM_VALUES,   /* it is in the list `json`, which has no arrays or objects */
    TD_CLAIM_LEAST,    /* it, or its length, is at least `number` */
    TD_CLAIM_MOST,     /* the same, at most */
    TD_CLAIM_MULTIPLE, /* of `number` */
    TD_CLAIM_PATTERN,  /* `pattern` finds a match */
    TD_CLAIM_FORMAT,   /* `pattern` has its usual spellings, and the claim `inner` any at all */
    TD_CLAIM_ITEM,     /* the item at `index`, if there is one, satisfies `inner` */
    TD_CLAIM_ITEMS,    /* so do all from `index` on */
    TD_CLAIM_UNIQUE,
    TD_CLAIM_REQUIRED,   /* it has the member `name` */
    TD_CLAIM_MEMBER,     /* that member, if it is there, satisfies `inner` */
    TD_CLAIM_PROPERTIES, /* members satisfy their schemas in `json` */
    TD_CLAIM_MATCHING,   /* those in whose names `pattern` finds a match satisfy `inner` */
    TD_CLAIM_OTHERS, /* so do those that `json` does not list and no MATCHING part of it matches */
    TD_CLAIM_NAMES,  /* every member's name satisfies `inner` */
} td_claim_kind;

/* Where a claim stands, for messages: after its parent come the keyword and a name or an index. */
typedef struct td_claim_path {
    td_claim_id parent; /* TD_ALWAYS at the top */
    uint32_t position;  /* the index plus one, or 0 */
    const char *keyword, *name;
} td_claim_path;

typedef struct td_claim {
    td_claim_kind kind;
    uint8_t types; /* that it is about */
    bool is_exclusive;
    uint32_t first_part, part_count;
    td_claim_id inner;
    uint32_t index;
    json_t *json;
    union {
        double number;
        const char *name;
        json_t *base; /* of a schema: the nearest one around it that has an `$id` */
        struct {
            const char *pattern;
            uint32_t pattern_length, table; /* the number of its table plus one, once it has one */
        };
    };
    td_claim_path path;
} td_claim;

typedef struct td_claims {
    td_net *net;
    bool is_loose;
    json_t *root;
    json_t *made; /* a list that keeps alive the JSON that was made here */
    json_t *ids;  /* schemas by their `$id` or `#anchor`; made when first needed */
    td_bytes all, parts, tables;
    td_map of_schemas, of_patterns;
    td_claim_path blamed;
} td_claims;

/* Gives the claim of `root`, which must outlive it. */
td_claim_id td_claims_init(td_claims *claims, td_net *net, json_t *root, bool is_loose);
void td_claims_destroy(td_claims *claims);

/* These give TD_NEVER after a fault. */
td_claim_id td_claims_add(td_claims *claims, td_claim claim);
td_claim_id td_claims_group(td_claims *claims, td_claim_kind kind, const td_claim_id *parts,
                            size_t count);

/* The same schema always gives the same claim. */
td_claim_id td_claims_of_schema(td_claims *claims, json_t *schema, td_claim_path path);

/* What a TD_CLAIM_PROPERTIES says of one member. */
td_claim_id td_claims_of_property(td_claims *claims, td_claim_id properties, const char *name);

/* Reads it if need be, and looks through groups of one part. */
td_claim_id td_claims_resolve(td_claims *claims, td_claim_id id);

/* For a claim with a pattern; valid until the next call. NULL after a fault. */
const td_text_table *td_claims_table(td_claims *claims, td_claim_id id);

/* After trying to enforce what stands at `path`, with nodes from `first` on. If that was refused, a
 * loose schema takes the refusal back, and a strict one notes the path. Whether it succeeded. */
bool td_claims_settle(td_claims *claims, td_claim_path path, size_t first);

/* Appends the first path that was noted, as in ".items.pattern". */
void td_claims_append_blamed(const td_claims *claims, char *text, size_t size);

/* Takes over a new value, which may be NULL for lack of memory. */
json_t *td_claims_keep(td_claims *claims, json_t *made);

unsigned td_type_of(const json_t *value);

/* Valid until a claim is added or read. */
static inline td_claim *td_claim_at(const td_claims *claims, td_claim_id id)
{
    return (td_claim *)claims->all.data + id / 2;
}

/* The path of the claim itself. */
static inline td_claim_path td_path_of(td_claim_id id)
{
    return (td_claim_path){.parent = id};
}

static inline td_claim_id td_claim_part(const td_claims *claims, td_claim_id id, size_t i)
{
    return ((const td_claim_id *)claims->parts.data)[td_claim_at(claims, id)->first_part + i];
}

static inline bool td_is_negation(td_claim_id id)
{
    return id & 1;
}

static inline td_claim_id td_negation(td_claim_id id)
{
    return id ^ 1;
}

#endif
