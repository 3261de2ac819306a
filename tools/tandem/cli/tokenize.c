/* `tandem tokenize`. */
#include <errno.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "common/model.h"

/* The library refuses anything longer, and says so. */
#define MAX_READ_BYTES (((size_t)1 << 30) + 1)

typedef struct options {
    bool no_bos, no_special;
} options;

/* Line ends and byte-order marks have tokens too, so nothing is converted. */
static char *read_exactly(FILE *file, size_t *size)
{
    char *text = NULL;
    *size = 0;
    for (size_t capacity = 1 << 16; *size < MAX_READ_BYTES && !feof(file) && !ferror(file);
         capacity *= 2) {
        size_t wanted = capacity < MAX_READ_BYTES ? capacity : MAX_READ_BYTES;
        text = cli_realloc(text, wanted);
        *size += fread(text + *size, 1, wanted - *size, file);
    }
    return text;
}

static int print_ids(const tandem_model *model, unsigned flags)
{
    size_t size;
    char *text = read_exactly(stdin, &size);
    tandem_tokens tokens = {0};
    tandem_error err;
    int status = CLI_DONE;
    if (ferror(stdin))
        status = cli_fail(CLI_FAILED, "cannot read the standard input: %s", strerror(errno));
    else if (tandem_model_tokenize(model, text, size, flags, &tokens, &err))
        status = cli_fail(CLI_FAILED, "%s", err.message);
    for (size_t i = 0; i < tokens.count; i++)
        printf(i ? " %d" : "%d", tokens.ids[i]);
    if (status == CLI_DONE)
        putchar('\n');
    tandem_tokens_free(&tokens);
    free(text);
    return status;
}

static int tokenize_main(int argc, char **argv)
{
    static const cli_flag flags[] = {{"--no-bos", NULL, cli_store_switch, offsetof(options, no_bos),
                                      0, 0, "leave out the first token that the model asks for"},
                                     {"--no-special", NULL, cli_store_switch,
                                      offsetof(options, no_special), 0, 0,
                                      "treat the spelling of a control token as text"},
                                     {0}};
    options o = {0};
    const char *name;
    int status;
    if (!cli_parse(&cli_tokenize_command, (cli_flag_group[]){{flags, &o}, {0}}, argc, argv, &name,
                   &status))
        return status;
    tandem_model *model = cli_model_open_text(name);
    if (!model)
        return CLI_FAILED;
    status = print_ids(model, (o.no_bos ? TANDEM_TOKENIZE_NO_BOS : 0U) |
                                  (o.no_special ? TANDEM_TOKENIZE_NO_SPECIAL : 0U));
    tandem_model_close(model);
    return status;
}

const cli_command cli_tokenize_command = {
    .name = "tokenize",
    .operands = "MODEL",
    .summary = "Print the token ids of the text on stdin",
    .details = "The text is UTF-8 and is taken byte for byte. MODEL needs only a vocabulary.\n"
               "\n"
               "Examples:\n"
               "  printf 'Hello world' | tandem tokenize model.gguf\n"
               "  tandem tokenize model.gguf --no-bos <book.txt | wc -w\n",
    .main = tokenize_main,
};
