#include "support/rerank_probe.h"

#include <jansson.h>

#include "support/test.h"
#include "tandem/tandem.h"

void rerank_probe(const char *path, const char *device)
{
    json_t *texts = json_loadf(stdin, 0, NULL);
    size_t count = json_array_size(texts);
    CHECK(count > 0, "stdin must have a list of texts");
    tandem_passage *passages = test_alloc(count, sizeof(*passages));
    for (size_t i = 0; i < count; i++)
        passages[i] = (tandem_passage){.text = json_string_value(json_array_get(texts, i)),
                                       .text_len = json_string_length(json_array_get(texts, i))};

    tandem_model *model;
    tandem_embedder *embedder;
    tandem_embeddings scores;
    tandem_engine_params engine = {.size = sizeof(engine), .device = device};
    tandem_embed_params params = {sizeof(params), passages + 1, count - 1, passages[0],
                                  .truncate = true};
    CHECK_OK(tandem_model_open(path, &model, &err));
    CHECK_OK(tandem_embedder_create(model, &engine, &embedder, &err));
    CHECK_OK(tandem_embedder_rerank(embedder, &params, &scores, &err));
    for (size_t i = 0; i < scores.count; i++)
        printf("%.9g\n", scores.values[i]);
    tandem_embeddings_free(&scores);
    tandem_embedder_destroy(embedder);
    tandem_model_close(model);
    json_decref(texts);
}
