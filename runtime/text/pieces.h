/* One word to tokens by the two methods that encoders use, neither of which merges. Both append
 * int32_t ids, and return false if memory runs out. `word` is UTF-8 and under 2 GiB. */
#ifndef TD_TEXT_PIECES_H
#define TD_TEXT_PIECES_H

#include "text/vocab.h"

#define TD_LONGEST_WORD 100U /* unless a file says otherwise */

typedef struct td_piece_options {
    int32_t unknown;
    uint32_t longest_word; /* WordPiece: one of more characters is unknown */
    double unknown_score;  /* Unigram: of each character that no token has */
} td_piece_options;

/* WordPiece takes the longest token at each place. If there is none, the whole word is unknown.
 * The vocabulary has a space before each token that starts a word. */
bool td_cut_greedily(const td_vocab *vocab, const td_piece_options *options, const char *word,
                     size_t length, td_bytes *spare, td_bytes *ids);

/* Unigram takes the tokens whose scores have the highest sum. */
bool td_cut_by_score(const td_vocab *vocab, const td_piece_options *options, const char *word,
                     size_t length, td_bytes *spare, td_bytes *ids);

/* Sets a normal token of WordPiece from its spelling without any mark. */
bool td_vocab_set_piece(td_vocab *vocab, uint32_t id, bool starts_word, const char *spelling,
                        size_t length);

/* What SentencePiece gives an unknown character, once all tokens have their scores. */
double td_unknown_score(const td_vocab *vocab);

#endif
