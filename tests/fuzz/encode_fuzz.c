/* Any text, through a few tokenizers. The first byte picks one, and how often the text
 * is repeated, so that long words occur. */
#include "tokens.h"

#define ADDED(id, content, flags) "{\"id\":" #id ",\"content\":\"" content "\"," flags "}"
#define SPLIT(pattern) "{\"type\":\"Split\",\"pattern\":{\"Regex\":\"" pattern "\"}}"
#define BYTE_LEVEL "{\"type\":\"ByteLevel\",\"add_prefix_space\":false}"

static const struct {
    const char *steps;
    bool is_byte_level, is_lossless;
} kinds[] = {
    {"\"pre_tokenizer\":" BYTE_LEVEL, true, true},
    {"\"pre_tokenizer\":{\"type\":\"Sequence\",\"pretokenizers\":[" SPLIT(
         "\\\\p{N}{1,3}|\\\\s*[\\\\r\\\\n]+") ",{\"type\":\"Punctuation\"}," BYTE_LEVEL "]}",
     true, true},
    {"\"normalizer\":{\"type\":\"NFC\"},\"pre_tokenizer\":" BYTE_LEVEL, true, false},
    {"\"normalizer\":{\"type\":\"Sequence\",\"normalizers\":[{\"type\":\"NFKD\"},{\"type\":"
     "\"Lowercase\"},{\"type\":\"Strip\"}]},\"pre_tokenizer\":{\"type\":\"Metaspace\","
     "\"replacement\":\"" TD_SPACE_MARK "\"}",
     false, false},
    {"\"normalizer\":{\"type\":\"Replace\",\"pattern\":{\"String\":\" "
     "\"},\"content\":\"" TD_SPACE_MARK "\"}",
     false, true},
};

/* Byte-level BPE's letter for a byte, counted out as GPT-2 does. */
static unsigned letter_of(unsigned byte)
{
    unsigned letter = 256;
    for (unsigned b = 0; b <= byte; b++) {
        bool is_printable = (b > 32 && b < 127) || (b > 160 && b != 173);
        if (b == byte && is_printable)
            return byte;
        letter += b < byte && !is_printable;
    }
    return letter;
}

static tandem_model *make_model(size_t kind)
{
    td_path path = td_path_join(fuzz_folder(), "tokenizer.json");
    FILE *file = fopen(path.text, "w");
    assert(file);
    fprintf(
        file, "{%s,\"added_tokens\":[%s,%s],\"model\":{\"byte_fallback\":true,\"vocab\":{",
        kinds[kind].steps,
        ADDED(270, "<s>", "\"special\":true,\"normalized\":true,\"lstrip\":true,\"rstrip\":true"),
        ADDED(271, "<a>", "\"single_word\":true"));
    for (unsigned byte = 0; byte < 256; byte++) {
        if (kinds[kind].is_byte_level)
            fprintf(file, "\"\\u%04x\":%u,", letter_of(byte), byte);
        else
            fprintf(file, "\"<0x%02X>\":%u,", byte, byte);
    }
    fprintf(file,
            "%s\"aa\":260,\"ab\":261,\"ba\":262,\"aab\":263,\"aaaa\":264,\"bab\":265},"
            "\"merges\":[\"aa b\",\"b a\",\"a a\",\"a b\",\"aa aa\",\"ba b\"]}}",
            kinds[kind].is_byte_level ? "" : "\"a\":256,\"b\":257,\"" TD_SPACE_MARK "\":258,");
    fclose(file);
    tandem_model *model;
    if (tandem_model_open_text(fuzz_folder(), &model, NULL))
        abort();
    unlink(path.text);
    return model;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static tandem_model *models[TD_COUNT(kinds)];
    if (size < 2)
        return 0;
    size_t kind = (data[0] & 7U) % TD_COUNT(kinds);
    if (!models[kind])
        models[kind] = make_model(kind);

    td_bytes text = {0}, decoded = {0};
    for (size_t left = 1 + (data[0] >> 3U); left && text.size < 4 * TD_KIB; left--)
        td_bytes_append(&text, data + 1, size - 1);
    assert(text.data);
    bool is_valid = td_utf8_valid_prefix(text.data, text.size) == text.size;
    const td_tokenizer *tokenizer = models[kind]->tokenizer;
    if (fuzz_encode_and_decode(tokenizer, text.data, text.size, true, &decoded) != is_valid)
        abort();
    if (is_valid && kinds[kind].is_lossless &&
        (kinds[kind].is_byte_level || !memmem(text.data, text.size, TD_SPACE_MARK, 3)))
        assert(decoded.data && decoded.size == text.size &&
               memcmp(decoded.data, text.data, text.size) == 0);
    fuzz_encode_and_decode(tokenizer, text.data, text.size, false, &decoded);
    td_bytes_free(&text);
    td_bytes_free(&decoded);
    return 0;
}
