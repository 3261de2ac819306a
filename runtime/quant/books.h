/* The code books of the IQ formats, as abi/layout.h describes them. IQ1_M shares IQ1_S's. */
#ifndef TD_QUANT_BOOKS_H
#define TD_QUANT_BOOKS_H

#include <stdint.h>

extern const uint32_t td_book_iq1_s[2048];
extern const uint32_t td_book_iq2_xxs[256], td_book_iq2_xs[512], td_book_iq2_s[1024];
extern const uint32_t td_book_iq3_xxs[256], td_book_iq3_s[512];

#endif
