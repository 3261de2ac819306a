#include "server/openai/vectors.h"

#include <stdio.h>

#include "server/core/values.h"

#define NUMBER_BYTES 17U /* a comma, -1.23456789e-10 and a NUL */
#define BASE64_BYTES 6U  /* of a float, rounded up */
#define OBJECT_BYTES 64U

static void write_numbers(const float *values, size_t count, cli_text *out)
{
    srv_print(out, "[");
    for (size_t i = 0; i < count; i++) {
        char number[NUMBER_BYTES];
        int length = snprintf(number, sizeof(number), "%s%.9g", i ? "," : "", (double)values[i]);
        cli_text_append(out, number, (size_t)length);
    }
    srv_print(out, "]");
}

static void write_base64(const uint8_t *bytes, size_t size, cli_text *out)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    srv_print(out, "\"");
    for (size_t at = 0; at < size; at += 3) {
        size_t taken = size - at < 3 ? size - at : 3;
        uint32_t bits = 0;
        for (size_t i = 0; i < taken; i++)
            bits |= (uint32_t)bytes[at + i] << (16 - 8 * i);
        char group[] = "====";
        for (size_t i = 0; i <= taken; i++)
            group[i] = digits[bits >> (18 - 6 * i) & 63];
        cli_text_append(out, group, 4);
    }
    srv_print(out, "\"");
}

void srv_write_vectors(const tandem_embeddings *embeddings, bool is_base64, cli_text *out)
{
    srv_print(out, "[");
    for (size_t i = 0; i < embeddings->count; i++) {
        const float *values = embeddings->values + i * embeddings->dimensions;
        srv_print(out, "%s{\"object\":\"embedding\",\"index\":%zu,\"embedding\":", i ? "," : "", i);
        if (is_base64)
            write_base64((const uint8_t *)values, embeddings->dimensions * sizeof(float), out);
        else
            write_numbers(values, embeddings->dimensions, out);
        srv_print(out, "}");
    }
    srv_print(out, "]");
}

uint64_t srv_vectors_bytes(size_t count, uint32_t dimensions, bool is_base64)
{
    uint64_t each = sizeof(float) + (is_base64 ? BASE64_BYTES : NUMBER_BYTES);
    return count * (OBJECT_BYTES + dimensions * each);
}
