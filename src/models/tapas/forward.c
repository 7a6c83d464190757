/* The encoder and its heads, under transformers' names. */
#include <math.h>

#include "models/tapas/tapas.h"

static Value declare(Graph *g, const char *module, const char *part, Param param)
{
    AUTO_FREE char *name = string_format("%s.%s", module, part);
    return parameter(g, name, param);
}

static Param matrix(const TapasShape *c, int64_t rows, int64_t cols, TpSplit tp)
{
    return (Param){.rank = 2, .rows = rows, .cols = cols, .init.std = c->init_std, .tp = tp, .decays = true};
}

static Param vector(int64_t length)
{
    return (Param){.rank = 1, .rows = 1, .cols = length};
}

static Param token_table(const TapasShape *c)
{
    Param table = matrix(c, c->vocab_size, c->width, TP_ROWS);
    table.row_is_token = true;
    return table;
}

/* Without x, it only declares the parameters, for a head that files hold and nothing uses. */
static Value dense_from(Graph *g, const TapasShape *c, Value x, int64_t in, const char *module, int out, TpSplit tp)
{
    Param bias_vector = vector(out);
    bias_vector.tp = tp == TP_ROWS ? TP_COLS : TP_REPLICATED;
    Param weights = matrix(c, out, in, tp);
    weights.hidden = tp != TP_REPLICATED; /* the encoder's weights are split, and the heads' are not */
    Value weight = declare(g, module, "weight", weights);
    Value bias = declare(g, module, "bias", bias_vector);
    return present(x) ? add_bias(g, linear(g, x, weight), bias) : NO_VALUE;
}

static Value dense(Graph *g, const TapasShape *c, Value x, const char *module, int out, TpSplit tp)
{
    return dense_from(g, c, x, shape_of(g, x).cols, module, out, tp);
}

static Value norm(Graph *g, const TapasShape *c, Value x, const char *module)
{
    Param ones = vector(c->width);
    ones.init.mean = 1;
    Value weight = declare(g, module, "weight", ones);
    return layer_norm(g, x, weight, declare(g, module, "bias", vector(c->width)), c->epsilon);
}

static Value add_embedding(Graph *g, const TapasShape *c, Value x, const char *module, int rows, Value ids)
{
    return add(g, x, embedding(g, declare(g, module, "weight", matrix(c, rows, c->width, TP_REPLICATED)), ids));
}

static Value embed(Graph *g, const TapasShape *c, const ModelInputs *inputs, Value words)
{
    Value x = embedding(g, words, inputs->source_ids);
    x = add_embedding(g, c, x, "position_embeddings", c->positions, inputs->extra[IN_POSITIONS]);
    for (int t = 0; t < c->types; t++) {
        AUTO_FREE char *module = string_format("token_type_embeddings_%d", t);
        x = add_embedding(g, c, x, module, c->type_sizes[t], inputs->extra[IN_TYPES + t]);
    }
    return dropout(g, norm(g, c, x, "LayerNorm"), c->dropout, "embedding");
}

static Value block(Graph *g, const TapasShape *c, Value x)
{
    int d = c->width;
    Value q = dense(g, c, x, "attention.self.query", d, TP_ROWS);
    Value k = dense(g, c, x, "attention.self.key", d, TP_ROWS);
    Value v = dense(g, c, x, "attention.self.value", d, TP_ROWS);
    Attention options = {c->heads, sqrtf((float)c->heads / (float)d), .dropout = c->attention_dropout};
    Value h = dense(g, c, attention(g, q, k, v, options), "attention.output.dense", d, TP_COLS);
    x = norm(g, c, add(g, x, dropout(g, h, c->dropout, "attention_out")), "attention.output.LayerNorm");

    h = dense(g, c, x, "intermediate.dense", c->inner_width, TP_ROWS);
    h = dense(g, c, activation(g, c->activation, h, NO_VALUE), "output.dense", d, TP_COLS);
    return norm(g, c, add(g, x, dropout(g, h, c->dropout, "ffn_out")), "output.LayerNorm");
}

static Value pool(Graph *g, const TapasShape *c, const ModelInputs *inputs, Value x)
{
    bool used = c->operators > 0 || c->classes > 0;
    Value first = used ? embedding(g, x, inputs->extra[IN_FIRST_TOKEN]) : NO_VALUE;
    Value pooled = dense_from(g, c, first, c->width, "tapas.pooler.dense", c->width, TP_REPLICATED);
    return used ? map(g, FUNCTION_TANH, pooled, NO_VALUE) : NO_VALUE;
}

/* A number for each token. Without x, it only declares the parameters. */
static Value score_tokens(Graph *g, const TapasShape *c, Value x, const char *weights_name, const char *bias_name)
{
    Param direction = vector(c->width);
    direction.init.std = c->selection.starts_at_zero ? 0 : c->init_std;
    direction.decays = true;
    Value weights = parameter(g, weights_name, direction);
    Value bias = parameter(g, bias_name, (Param){.rank = 0, .rows = 1, .cols = 1});
    return present(x) ? add_bias(g, linear(g, x, weights), bias) : NO_VALUE;
}

/* [examples, max_columns]: the mean over each column's cells. Column 0, the question, stands for selecting nothing. */
static Value column_logits(Graph *g, const TapasSelection *s, const ModelInputs *inputs, Value scores)
{
    Segments by_example = tapas_segments(g, inputs, IN_CELL_EXAMPLE);
    Value numbers = column_numbers(g, s->max_columns);
    Value in_column = equals(g, inputs->extra[IN_CELL_COLUMN], numbers);
    Value cells = segment_sums(g, in_column, by_example);
    Value of_cells = segment_means(g, scores, tapas_segments(g, inputs, IN_CELL));
    Value sums = segment_sums(g, times(g, of_cells, in_column), by_example);
    Value means = over(g, sums, plus_number(g, cells, TAPAS_TINY));

    Value excluded = complement(g, exceeds(g, cells, 0));
    if (!s->allows_no_column)
        excluded = plus(g, excluded, equals(g, numbers, number(g, 0)));
    return plus(g, means, scaled(g, excluded, TAPAS_EXCLUDED));
}

static Value within_likeliest_column(Graph *g, const ModelInputs *inputs, Value of_cells, Value of_columns)
{
    Value column = inputs->extra[IN_CELL_COLUMN];
    Value likeliest = segment_spread(g, row_argmax(g, of_columns), tapas_segments(g, inputs, IN_CELL_EXAMPLE));
    Value inside = equals(g, column, likeliest);
    inside = times(g, inside, exceeds(g, column, 0));
    return plus(g, of_cells, scaled(g, complement(g, inside), TAPAS_EXCLUDED));
}

static void select_cells(Graph *g, const TapasShape *c, ModelInputs *inputs, Value x)
{
    const TapasSelection *s = &c->selection;
    HeadLogits *logits = &inputs->logits;
    Segments by_cell = tapas_segments(g, inputs, IN_CELL);
    x = dropout(g, x, c->dropout, "selection");
    logits->tokens = over(g, score_tokens(g, c, x, "output_weights", "output_bias"), number(g, s->temperature));
    Value scores = score_tokens(g, c, s->one_column ? x : NO_VALUE, "column_output_weights", "column_output_bias");
    if (!s->one_column && !s->averages_cells)
        return;
    Value of_cells = logits->cells = segment_means(g, logits->tokens, by_cell);
    if (s->one_column) {
        logits->columns = column_logits(g, s, inputs, scores);
        of_cells = within_likeliest_column(g, inputs, of_cells, logits->columns);
    }
    logits->tokens = segment_spread(g, of_cells, by_cell);
}

static Head masked_lm_head(Graph *g, const TapasShape *c, const ModelInputs *inputs, Value x, Value words)
{
    enter_scope(g, "cls.predictions");
    Value h = dense(g, c, embedding(g, x, inputs->labelled_rows), "transform.dense", c->width, TP_REPLICATED);
    h = norm(g, c, activation(g, c->activation, h, NO_VALUE), "transform.LayerNorm");
    Value weight = c->tied ? words : declare(g, "decoder", "weight", token_table(c));
    Head head = {h, weight, parameter(g, "bias", vector(c->vocab_size))};
    leave_scope(g);
    return head;
}

void tapas_forward(Graph *g, const TapasShape *c, ModelInputs *inputs)
{
    enter_scope(g, "tapas.embeddings");
    Value words = declare(g, "word_embeddings", "weight", token_table(c));
    Value x = embed(g, c, inputs, words);
    for (int layer = 0; layer < c->layers; layer++) {
        enter_scope(g, "tapas.encoder.layer.%d", layer);
        x = block(g, c, x);
    }
    leave_scope(g);
    if (c->architecture == TAPAS_MASKED_LM) {
        inputs->head = masked_lm_head(g, c, inputs, x, words);
        return;
    }

    Value pooled = pool(g, c, inputs, x);
    if (c->architecture == TAPAS_ANSWERS)
        select_cells(g, c, inputs, x);
    if (c->operators > 0)
        inputs->logits.operators = dense(g, c, pooled, "aggregation_classifier", c->operators, TP_REPLICATED);
    if (c->classes > 0)
        inputs->logits.classes =
            dense(g, c, dropout(g, pooled, c->dropout, "classifier"), "classifier", c->classes, TP_REPLICATED);
}
