#include "text/bert_steps.h"

#define CONTROLS "(?![\\t\\n\\r])[\\p{Cc}\\p{Cf}\\p{Co}\\x{FFFD}]"

/* The blocks of CJK ideographs, as far as `tokenizers` has them. */
#define IDEOGRAMS                                                                     \
    "[\\x{3400}-\\x{4DBF}\\x{4E00}-\\x{9FFF}\\x{F900}-\\x{FAFF}\\x{20000}-\\x{2A6DF}" \
    "\\x{2A700}-\\x{2B81F}\\x{2B920}-\\x{2CEAF}\\x{2F800}-\\x{2FA1F}]"

tandem_status td_add_bert_edits(td_normaliser *normaliser, td_bert_edits edits, tandem_error *err)
{
    const td_edit drop = {.kind = TD_EDIT_REPLACE}, blank = {.kind = TD_EDIT_REPLACE, .text = " "};
    if (edits.cleans) {
        TD_TRY(td_normaliser_add_pattern(normaliser, drop, CONTROLS, err));
        TD_TRY(td_normaliser_add_pattern(normaliser, blank, "(?! )\\s", err));
    }
    if (edits.parts_ideograms)
        TD_TRY(td_normaliser_add_pattern(normaliser, (td_edit){.kind = TD_EDIT_SET_APART},
                                         IDEOGRAMS, err));
    if (edits.strips_accents) {
        TD_TRY(td_normaliser_add(normaliser,
                                 (td_edit){.kind = TD_EDIT_CONVERT, .form = TD_FORM_NFD}, err));
        TD_TRY(td_normaliser_add_pattern(normaliser, drop, "\\p{Mn}", err));
    }
    if (edits.lowercases)
        TD_TRY(td_normaliser_add(
            normaliser, (td_edit){.kind = TD_EDIT_CONVERT, .form = TD_FORM_LOWERCASE}, err));
    return TANDEM_OK;
}

tandem_status td_add_bert_splits(td_splitter *splitter, tandem_error *err)
{
    TD_TRY(td_splitter_add_pattern(splitter, TD_PATTERN_SPACE, TD_SPLIT_REMOVED, err));
    return td_splitter_add_pattern(splitter, TD_PATTERN_PUNCTUATION, TD_SPLIT_ISOLATED, err);
}
