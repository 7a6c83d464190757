/* Fine-tunes a T5 with a second loss: a linear probe on the mean of the encoder's states must tell whether the source
 * is a question. The probe's weights are this program's own, and pawl clips, updates and saves them with the model's.
 * Stop it at any time: the same command continues from its last save.
 *
 *     cc extra_loss.c $(pkg-config --cflags --libs pawl) -lm -o extra_loss
 *     ./extra_loss 20 model.name=google/flan-t5-small optim.total_steps=20 out=runs/probed */
#include <math.h>
#include <pawl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXAMPLES = 4, MOST_TOKENS = 1024, SAVE_EVERY = 10 };

static const char *const sources[EXAMPLES] = {"what does a pawl do?", "a ratchet turns one way.", "can it slip back?",
                                              "no step is lost."};
static const char *const targets[EXAMPLES] = {"it holds a ratchet.", "so it does.", "never.", "good."};
static const float is_question[EXAMPLES] = {1, 0, 1, 0};

static void check(pawl_error *error)
{
    if (!error)
        return;
    fprintf(stderr, "extra_loss: %s\n", pawl_error_message(error));
    exit(pawl_error_code(error));
}

/* Examples end to end. */
typedef struct {
    int32_t ids[MOST_TOKENS], lengths[EXAMPLES];
    size_t count;
} Tokens;

static Tokens tokenize_all(pawl_model *model, const char *const *texts)
{
    Tokens all = {.count = 0};
    for (int e = 0; e < EXAMPLES; e++) {
        int32_t *ids;
        size_t count;
        check(pawl_tokenize(model, texts[e], &ids, &count));
        memcpy(all.ids + all.count, ids, count * sizeof *ids);
        all.lengths[e] = (int32_t)count;
        all.count += count;
        pawl_free(ids);
    }
    return all;
}

typedef struct {
    size_t width;
    float *weights, *gradient;
} Probe;

/* The mean binary cross-entropy. It adds to the probe's gradient, and puts the states' gradient in their place. */
static double probe_loss(const Probe *probe, const int32_t *lengths, float *states)
{
    double loss = 0;
    for (int e = 0; e < EXAMPLES; e++) {
        size_t floats = lengths[e] * probe->width;
        double logit = 0;
        for (size_t i = 0; i < floats; i++)
            logit += states[i] * probe->weights[i % probe->width] / lengths[e];
        loss += (log1p(exp(logit)) - is_question[e] * logit) / EXAMPLES;

        double slope = (1 / (1 + exp(-logit)) - is_question[e]) / EXAMPLES / lengths[e];
        for (size_t i = 0; i < floats; i++) {
            probe->gradient[i % probe->width] += slope * states[i];
            states[i] = slope * probe->weights[i % probe->width];
        }
        states += floats;
    }
    return loss;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fputs("usage: extra_loss LAST_STEP model.name=MODEL out=RUN [key=value...]\n", stderr);
        return PAWL_BAD_INPUT;
    }
    int64_t last_step = strtoll(argv[1], NULL, 10);
    pawl_trainer *trainer;
    check(pawl_trainer_load((const char *const *)argv + 2, NULL, NULL, &trainer));
    pawl_model *model = pawl_trainer_model(trainer);

    size_t width = pawl_model_width(model);
    Probe probe = {width, calloc(width, sizeof(float)), calloc(width, sizeof(float))};
    check(pawl_trainer_add_parameter(trainer, "probe", 1, (int64_t)width, probe.weights, probe.gradient));

    Tokens source = tokenize_all(model, sources), target = tokenize_all(model, targets);
    pawl_batch batch = {.size = sizeof batch,
                        .examples = EXAMPLES,
                        .encoder_lengths = source.lengths,
                        .encoder_ids = source.ids,
                        .decoder_lengths = target.lengths,
                        .labels = target.ids};
    size_t floats = source.count * width;
    float *states = calloc(floats, sizeof *states);

    for (int64_t step = pawl_trainer_step(trainer) + 1; step <= last_step; step++) {
        double loss, norm;
        check(pawl_forward(trainer, &batch, 1, &loss));
        check(pawl_read(trainer, PAWL_ENCODER_STATES, states, floats));
        double extra = probe_loss(&probe, source.lengths, states);
        check(pawl_add_gradient(trainer, PAWL_ENCODER_STATES, states, floats));
        check(pawl_backward(trainer));
        check(pawl_update(trainer, &norm));
        printf("step %d: loss %.6f, probe %.6f, norm %.6f\n", (int)step, loss, extra, norm);
        if (step % SAVE_EVERY == 0 || step == last_step)
            check(pawl_trainer_save(trainer));
    }

    pawl_trainer_close(trainer);
    free(states);
    free(probe.weights);
    free(probe.gradient);
    return 0;
}
