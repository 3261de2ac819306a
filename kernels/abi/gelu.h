/* The exact GELU is x * P(Z < x) for a standard normal Z. With a = min(|x|, TD_GELU_REACH),
 *
 *   GELU(x) = (x + |x|) / 2 - a * P(Z > a)
 *
 * The logarithm of that tail is nearly a parabola, so a short polynomial gives it, and there is no
 * division. This one is a minimax fit, which leaves the tail and its product with a within 7e-8.
 * Included by host and device code. */
#ifndef TD_ABI_GELU_H
#define TD_ABI_GELU_H

#define TD_GELU_REACH 6.0F

/* The coefficients, from the highest power down. */
/* clang-format off */
#define TD_LOG_TAIL_TERMS(TERM) \
    TERM(4.24180644e-6F) TERM(-2.25152944e-5F) TERM(-3.428942e-4F) TERM(5.20431902e-3F) \
    TERM(-3.65875326e-2F) TERM(-0.31823796F) TERM(-0.797892094F) TERM(-0.693147063F)
/* clang-format on */

#endif
