#include "engine/delivery.h"

bool td_delivery_init(td_delivery *delivery, const tandem_request_params *params,
                      size_t longest_piece)
{
    *delivery = (td_delivery){.reading = {.reasoning = ""}};
    if (!td_stream_init(&delivery->answer, params->stop, params->stop_count, longest_piece))
        return false;
    if (!params->reply_rules)
        return true;
    delivery->rules = td_reply_rules_share(params->reply_rules);
    td_reader_init(&delivery->reader, delivery->rules);
    if (delivery->rules->syntax.reasoning_end.count)
        delivery->reasoning_budget = params->reasoning_budget;
    return td_stream_init(&delivery->characters, NULL, 0, longest_piece);
}

void td_delivery_destroy(td_delivery *delivery)
{
    td_stream_destroy(&delivery->characters);
    td_reader_destroy(&delivery->reader);
    td_stream_destroy(&delivery->answer);
    tandem_reply_rules_destroy(delivery->rules);
}

bool td_delivery_forces_tokens(const td_delivery *delivery)
{
    return delivery->reasoning_budget > 0;
}

static bool is_reasoning(const td_delivery *delivery)
{
    return delivery->reader.section == TD_SECTION_REASONING;
}

int32_t td_delivery_take_forced(td_delivery *delivery)
{
    td_delivery *d = delivery;
    if (!d->reasoning_budget || d->reasoning_tokens < d->reasoning_budget || !is_reasoning(d)) {
        d->forced = 0;
        return -1;
    }

    /* The model may finish a character, which takes three more bytes at most. */
    if (!d->forced && d->characters.raw.size && d->reasoning_tokens - d->reasoning_budget < 3)
        return -1;
    const td_token_list *close = &d->rules->syntax.reasoning_end;
    return d->forced < close->count ? close->ids[d->forced++] : -1;
}

bool td_delivery_reads_control(const td_delivery *delivery, int32_t token)
{
    const td_token_list *controls =
        delivery->rules ? &delivery->rules->syntax.section_controls : NULL;
    for (size_t i = 0; controls && i < controls->count; i++) {
        if (controls->ids[i] == token)
            return true;
    }
    return false;
}

static bool push_to_reader(td_delivery *d, const char *bytes, size_t length, td_reply_end end)
{
    bool was_reasoning = is_reasoning(d);
    td_stream_push(&d->characters, bytes, length, end != TD_REPLY_GOES_ON);
    if (!td_reader_push(&d->reader, d->characters.text.data, d->characters.released, end,
                        &d->reading))
        return false;
    if (length && (was_reasoning || is_reasoning(d) || d->reading.reasoning_len))
        d->reasoning_tokens++;
    return td_stream_reserve(&d->answer, d->reading.text_len);
}

bool td_delivery_push(td_delivery *delivery, const char *bytes, size_t length, bool may_end,
                      td_reply_end end)
{
    td_delivery *d = delivery;
    if (!d->rules) {
        d->answer.ignores_stops = d->ignores_stops || !may_end;
        td_stream_push(&d->answer, bytes, length, end != TD_REPLY_GOES_ON);
        return true;
    }
    if (!push_to_reader(d, bytes, length, end)) {
        d->reading = (td_reading){.reasoning = ""};
        return false;
    }

    /* Free text may end anywhere, whatever the grammar has made of the token's other bytes. */
    d->answer.ignores_stops = d->ignores_stops || (!may_end && !d->rules->has_free_text);
    td_stream_push(&d->answer, d->reading.text, d->reading.text_len,
                   end != TD_REPLY_GOES_ON || d->reader.section == TD_SECTION_CALLS);
    if (d->answer.stopped && d->reading.call_count) /* only one that had begun precedes the text */
        d->reading.call_count = d->reading.calls[0].name ? 0 : 1;
    return true;
}

bool td_delivery_has_ended(const td_delivery *delivery)
{
    return delivery->answer.stopped || delivery->reader.is_over;
}

void td_delivery_describe(const td_delivery *delivery, tandem_event *event)
{
    event->text = delivery->answer.text.data;
    event->text_len = delivery->answer.released;
    event->stop = delivery->answer.stopped;
    event->reasoning = delivery->reading.reasoning;
    event->reasoning_len = delivery->reading.reasoning_len;
    event->calls = delivery->reading.calls;
    event->call_count = delivery->reading.call_count;
    event->reasoning_tokens = delivery->reasoning_tokens;
}
