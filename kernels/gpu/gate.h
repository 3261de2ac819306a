/* Both gates are x * sigmoid(y). The clamp keeps exp() finite. */
FUNCTION float gate(uint kind, float x)
{
    float y = kind == TD_STORE_SILU ? x : 1.595769122F * (x + 0.044715F * x * x * x);
    return x / (1.0F + expf(fminf(-y, 80.0F)));
}

/* The result of a gated MATMUL. The numbers are TD_CLAMPED_GATE_LIMIT and _SLOPE (device/op.h). */
FUNCTION float gated(uint kind, float first, float second)
{
    if (kind != TD_STORE_CLAMPED)
        return gate(kind, first) * second;
    if (!is_finite(first) || !is_finite(second))
        return BITS_TO_FLOAT(0x7fc00000U);
    return gate(TD_STORE_SILU, 1.702F * fminf(first, 7.0F)) *
           ((fmaxf(fminf(second, 7.0F), -7.0F) + 1.0F) / 1.702F);
}
