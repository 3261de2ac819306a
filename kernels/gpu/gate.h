/* Both gates are x * sigmoid(y). The clamp keeps exp() finite. */
FUNCTION float gate(uint kind, float x)
{
    float y = kind == TD_STORE_SILU ? x : 1.595769122F * (x + 0.044715F * x * x * x);
    return x / (1.0F + expf(fminf(-y, 80.0F)));
}
