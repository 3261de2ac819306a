/* Any body is refused as the client's fault, or read; and all that is then written is JSON. The
 * first byte picks the protocol. A response that was stored is then continued. */
#include "files.h"
#include "server/anthropic/anthropic.h"
#include "server/core/values.h"
#include "server/openai/openai.h"
#include "server/responses/responses.h"

static const char template[] =
    "{% for tool in tools or [] %}{{ tool | tojson }}\n{% endfor %}"
    "{% for m in messages %}[{{ m.role }}]\n{{ m.content or '' }}"
    "{% for c in m.tool_calls or [] %}<tool_call>\n{\"name\": \"{{ c.function.name }}\", "
    "\"arguments\": {{ c.function.arguments | tojson }}}\n</tool_call>{% endfor %}</s>{% endfor %}"
    "{% if add_generation_prompt %}[assistant]\n{% endif %}";

static void open_model(srv_served *served)
{
    td_path path = td_path_join(fuzz_folder(), "tokenizer.json");
    FILE *file = fopen(path.text, "w");
    assert(file);
    fprintf(file, "{\"normalizer\":{\"type\":\"Replace\",\"pattern\":{\"String\":\" "
                  "\"},\"content\":\"\\u2581\"},"
                  "\"model\":{\"byte_fallback\":true,\"merges\":[],\"vocab\":{");
    for (unsigned byte = 0; byte < 256; byte++)
        fprintf(file, "\"<0x%02X>\":%u,", byte, byte);
    fprintf(file, "\"a\":256}}}");
    fclose(file);
    *served = (srv_served){.name = "m", .context = 2048};
    tandem_error err;
    if (tandem_model_open_text(fuzz_folder(), &served->model, &err) ||
        tandem_chat_create(served->model, "t", template, strlen(template), &served->template.chat,
                           &err) ||
        tandem_syntax_learn(served->template.chat, NULL, &served->template.syntax, &err) ||
        srv_served_describe(served, &err)) {
        fprintf(stderr, "%s\n", err.message);
        abort();
    }
    unlink(path.text);
}

static void check_json(const char *text, size_t length)
{
    json_t *json = json_loadb(text, length, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);
    assert(json_is_object(json));
    json_decref(json);
}

static void check_stream(const char *text)
{
    for (const char *line = text; *line; line += strcspn(line, "\n") + 1) {
        if (strncmp(line, "data: {", 7) == 0)
            check_json(line + 6, strcspn(line + 6, "\n"));
    }
}

static void write_reply(const srv_protocol *protocol, void *writer, size_t reply, cli_text *out,
                        srv_fault *fault)
{
    static const tandem_logprob likeliest[1] = {{256, -1}};
    static const tandem_event token = {.token = 256, .logprobs = likeliest, .logprob_count = 1};
    static const srv_event events[] = {
        {.kind = SRV_EVENT_START, .token = &token},
        {.kind = SRV_EVENT_REASONING, .text = "r", .length = 1},
        {.kind = SRV_EVENT_TEXT, .text = "t", .length = 1},
        {.kind = SRV_EVENT_TOKEN, .token = &token},
        {.kind = SRV_EVENT_CALL, .text = "n__g", .length = 4, .call_id = "1"},
        {.kind = SRV_EVENT_ARGUMENTS, .text = "{\"input\":\"a\"}", .length = 13},
        {.kind = SRV_EVENT_TOKEN, .token = &token},
        {.kind = SRV_EVENT_END, .ending = SRV_ENDED_IN_CALLS},
    };
    for (size_t i = 0; i < sizeof(events) / sizeof(events[0]); i++) {
        srv_event event = events[i];
        event.reply = reply;
        protocol->write(writer, &event, out, fault);
    }
}

/* Gives what the client would get, for free(). */
static char *answer(const srv_protocol *protocol, const srv_served *served, srv_client *client,
                    cli_text body)
{
    srv_request request = {0};
    srv_fault fault = {0};
    cli_text out = {0};
    void *writer = protocol->open(served, client, body, &request, &fault);
    if (!writer) {
        assert(fault.status == 400 || fault.status == 413);
        protocol->write_fault(NULL, &fault, &out);
        check_json(out.data, out.size);
    } else if (!request.params.prompt_logprobs_from) { /* which the events here lack */
        json_object_clear(request.body);
        for (size_t i = 0; i < request.prompt_count * request.replies_per_prompt; i++)
            write_reply(protocol, writer, i, &out, &fault);
        protocol->write(writer, &(srv_event){.kind = SRV_EVENT_USAGE}, &out, &fault);
        if (request.is_streamed)
            check_stream(out.data);
        else
            check_json(out.data, out.size);
    }
    assert(!strpbrk(client->ignored_fields.text, "\r\n"));
    if (writer)
        protocol->close(writer);
    srv_request_free(&request);
    return out.data;
}

static void continue_response(const srv_served *served, srv_client *client, const char *response)
{
    static const char start[] = "{\"id\":\"resp_";
    if (!response || strncmp(response, start, strlen(start)) != 0)
        return;
    cli_text body = {0};
    srv_print(&body, "{\"previous_response_id\": \"resp_%.32s\"}", response + strlen(start));
    free(answer(&srv_responses, served, client, body));
    free(body.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const srv_protocol *const protocols[] = {&srv_responses, &srv_anthropic,
                                                    &srv_openai_chat, &srv_openai_completions};
    static srv_served served;
    if (!served.model)
        open_model(&served);
    if (size == 0)
        return 0;
    cli_text body = {0};
    cli_text_append(&body, (const char *)data + 1, size - 1);
    srv_client client = {.store = srv_store_create(1 << 20, 0)};
    char *response = answer(protocols[data[0] % 4], &served, &client, body);
    continue_response(&served, &client, response);
    free(response);
    srv_store_destroy(client.store);
    free(body.data);
    return 0;
}
