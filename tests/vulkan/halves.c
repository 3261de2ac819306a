/* An instruction's first word holds its length and its opcode. Those that are made here all have a
 * type, a new id and then operands. The driver's own conversion stays, with exact input. */
#include "halves.h"

#include <stdlib.h>
#include <string.h>

#define ID_BOUND_AT 3U

/* From the SPIR-V specification, and from that of its GLSL.std.450 instructions. */
enum {
    OP_EXT_INST = 12,
    OP_TYPE_BOOL = 20,
    OP_TYPE_INT = 21,
    OP_TYPE_FLOAT = 22,
    OP_TYPE_VECTOR = 23,
    OP_CONSTANT = 43,
    OP_FUNCTION = 54,
    OP_COMPOSITE_CONSTRUCT = 80,
    OP_COMPOSITE_EXTRACT = 81,
    OP_COPY_OBJECT = 83,
    OP_BITCAST = 124,
    OP_ADD = 128,
    OP_SUBTRACT = 130,
    OP_MULTIPLY = 132,
    OP_SELECT = 169,
    OP_LESS = 176,
    OP_SHIFT_RIGHT = 194,
    OP_OR = 197,
    OP_AND = 199,
    PACK_HALF = 58,
    UNPACK_HALF = 62,
};

typedef struct rewriter {
    spirv_words declarations, functions;
    uint32_t next_id;
    uint32_t boolean, word, real, pair; /* the types bool, uint, float and vec2 */
} rewriter;

static void append(spirv_words *list, const uint32_t *words, size_t count)
{
    list->at = reallocarray(list->at, list->count + count + 1, sizeof(*words));
    if (!list->at)
        abort();
    for (size_t i = 0; i < count; i++)
        list->at[list->count++] = words[i];
}

static uint32_t define(rewriter *r, spirv_words *list, uint32_t opcode, uint32_t type,
                       const uint32_t *operands, uint32_t count)
{
    append(list, (uint32_t[]){(3 + count) << 16 | opcode, type, r->next_id}, 3);
    append(list, operands, count);
    return r->next_id++;
}

#define EMIT(r, opcode, type, ...)                                      \
    define(r, &(r)->functions, opcode, type, (uint32_t[]){__VA_ARGS__}, \
           sizeof((uint32_t[]){__VA_ARGS__}) / sizeof(uint32_t))

static uint32_t constant(rewriter *r, uint32_t value)
{
    return define(r, &r->declarations, OP_CONSTANT, r->word, &value, 1);
}

/* An operation on a word and a number. */
static uint32_t apply(rewriter *r, uint32_t opcode, uint32_t id, uint32_t number)
{
    return EMIT(r, opcode, r->word, id, constant(r, number));
}

/* Adding 31 to an exponent carries into the sign's place, unless the exponent is zero. */
static uint32_t flush(rewriter *r, uint32_t halves)
{
    uint32_t carried = apply(r, OP_ADD, apply(r, OP_AND, halves, 0x7c007c00), 0x7c007c00);
    uint32_t is_normal = apply(r, OP_AND, apply(r, OP_SHIFT_RIGHT, carried, 15), 0x00010001);
    uint32_t kept = apply(r, OP_OR, apply(r, OP_MULTIPLY, is_normal, 0x7fff), 0x80008000);
    return EMIT(r, OP_AND, r->word, halves, kept);
}

static uint32_t cut_short(rewriter *r, uint32_t pair, uint32_t index)
{
    const uint32_t largest = 0x477fe000, two_to_16 = 0x47800000, infinity = 0x7f800000;
    uint32_t x = EMIT(r, OP_COMPOSITE_EXTRACT, r->real, pair, index);
    uint32_t bits = apply(r, OP_AND, EMIT(r, OP_BITCAST, r->word, x), 0xffffe000);
    uint32_t excess = apply(r, OP_SUBTRACT, apply(r, OP_AND, bits, 0x7fffffff), two_to_16);
    uint32_t is_too_large = EMIT(r, OP_LESS, r->boolean, excess, constant(r, infinity - two_to_16));
    uint32_t clamped = apply(r, OP_OR, apply(r, OP_AND, bits, 0x80000000), largest);
    return EMIT(r, OP_BITCAST, r->real, EMIT(r, OP_SELECT, r->word, is_too_large, clamped, bits));
}

static void rewrite_conversion(rewriter *r, const uint32_t *instruction)
{
    uint32_t type = instruction[1], id = instruction[2], set = instruction[3];
    uint32_t operand = instruction[5], result;
    if (instruction[4] == PACK_HALF) {
        uint32_t low = cut_short(r, operand, 0), high = cut_short(r, operand, 1);
        uint32_t pair = EMIT(r, OP_COMPOSITE_CONSTRUCT, r->pair, low, high);
        result = flush(r, EMIT(r, OP_EXT_INST, type, set, PACK_HALF, pair));
    } else {
        result = EMIT(r, OP_EXT_INST, type, set, UNPACK_HALF, flush(r, operand));
    }
    append(&r->functions, (uint32_t[]){4 << 16 | OP_COPY_OBJECT, type, id, result}, 4);
}

/* A type may not be declared twice. A kernel that converts has all four already. */
static void note_type(rewriter *r, const uint32_t *instruction)
{
    uint32_t opcode = instruction[0] & 0xffff;
    if (opcode == OP_TYPE_BOOL)
        r->boolean = instruction[1];
    else if (opcode == OP_TYPE_INT && instruction[2] == 32 && instruction[3] == 0)
        r->word = instruction[1];
    else if (opcode == OP_TYPE_FLOAT && instruction[2] == 32)
        r->real = instruction[1];
    else if (opcode == OP_TYPE_VECTOR && instruction[2] == r->real && instruction[3] == 2)
        r->pair = instruction[1];
}

spirv_words harshen_halves(const uint32_t *module, size_t count)
{
    rewriter r = {.next_id = module[ID_BOUND_AT]};
    const uint32_t *at = module + SPIRV_HEADER_WORDS;
    for (; (*at & 0xffff) != OP_FUNCTION; at += *at >> 16)
        note_type(&r, at);
    append(&r.declarations, module, (size_t)(at - module));
    for (; at < module + count; at += *at >> 16) {
        if ((*at & 0xffff) == OP_EXT_INST && (at[4] == PACK_HALF || at[4] == UNPACK_HALF))
            rewrite_conversion(&r, at);
        else
            append(&r.functions, at, *at >> 16);
    }
    append(&r.declarations, r.functions.at, r.functions.count);
    free(r.functions.at);
    r.declarations.at[ID_BOUND_AT] = r.next_id;
    return r.declarations;
}
