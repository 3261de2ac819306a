/* The normaliser: edits of the text before it is split. */
#ifndef TD_TEXT_NORMALISE_H
#define TD_TEXT_NORMALISE_H

#include "text/charsmap.h"
#include "text/passage.h"
#include "text/pattern.h"
#include "text/unicode.h"

#define TD_MAX_EDITS 16U

typedef enum td_edit_kind {
    TD_EDIT_CONVERT,
    TD_EDIT_PREPEND,
    TD_EDIT_REPLACE,
    TD_EDIT_STRIP,
    TD_EDIT_SET_APART, /* puts a space on both sides of each match */
    TD_EDIT_MAP,
} td_edit_kind;

typedef struct td_edit {
    td_edit_kind kind;
    td_unicode_form form; /* CONVERT */
    td_pattern *pattern;  /* REPLACE and SET_APART */
    char text[64];        /* PREPEND and REPLACE */
    bool left, right;     /* STRIP */
    td_charsmap *map;     /* MAP */
} td_edit;

/* Zero is the one that changes nothing. */
typedef struct td_normaliser {
    td_edit edits[TD_MAX_EDITS];
    size_t count;
} td_normaliser;

/* Takes the edit's pattern and map, also on failure. */
tandem_status td_normaliser_add(td_normaliser *normaliser, td_edit edit, tandem_error *err);
tandem_status td_normaliser_add_pattern(td_normaliser *normaliser, td_edit edit,
                                        const char *expression, tandem_error *err);
void td_normaliser_destroy(td_normaliser *normaliser);

/* One thread's working memory. Zero is the empty one. */
typedef struct td_drafts {
    td_bytes text[2], plain[2], converted;
} td_drafts;

/* Points `passage` at the result, which lasts until `drafts` is used again. What is made from
 * plain bytes is plain, so no edit can turn a message's text into a control token. */
tandem_status td_normalise(const td_normaliser *normaliser, td_matcher *matcher, td_drafts *drafts,
                           td_passage *passage, tandem_error *err);
void td_drafts_destroy(td_drafts *drafts);

#endif
