/* RoPE's inverse frequencies, and the scalings that stretch them for a longer context. They are rounded to float where
 * transformers rounds them, since a position multiplies their error. */
#include <math.h>

#include "base/words.h"
#include "models/llama/llama.h"

static const char SCALING[] = "rope_scaling", PARAMETERS[] = "rope_parameters";
static const char ORIGINAL_LENGTH[] = "original_max_position_embeddings";

static bool is_scaled(const Json *parameters)
{
    const char *older = json_as_string(json_get(parameters, "type"), "default");
    return !equal(json_as_string(json_get(parameters, "rope_type"), older), "default");
}

static void lift(Json *config, const char *key, const Json *value)
{
    if (value)
        json_set(config, key, json_clone(value));
}

void rope_complete(Json *config, bool by_layer_type)
{
    AUTO(Json) *newer = json_clone(json_get(config, PARAMETERS));
    const Json *full = newer, *sliding = json_get(newer, "sliding_attention");
    if (by_layer_type) {
        full = json_get(newer, "full_attention");
        lift(config, "rope_theta", json_get(full, "rope_theta"));
        lift(config, "rope_local_base_freq", json_get(sliding, "rope_theta"));
    }
    if (by_layer_type ? !is_scaled(sliding) : !sliding && !json_has(newer, "full_attention"))
        json_remove(config, PARAMETERS); /* otherwise rope_configure() refuses it */

    AUTO(Json) *scaling = json_clone(json_get(config, SCALING) ? json_get(config, SCALING) : full);
    if (json_kind(scaling) == JSON_OBJECT) {
        lift(config, "rope_theta", json_get(scaling, "rope_theta"));
        lift(config, "partial_rotary_factor", json_get(scaling, "partial_rotary_factor"));
        json_remove(scaling, "rope_theta");
        if (!json_get(scaling, "rope_type"))
            lift(scaling, "rope_type", json_get(scaling, "type"));
    }
    json_set(config, SCALING, json_kind(scaling) == JSON_OBJECT && !is_scaled(scaling) ? NULL : TAKE(scaling));
}

/* As Python's `value or otherwise`. */
static double real_or(ConfigReader *reader, const char *key, double otherwise)
{
    double value = json_get(reader->config, key) ? config_real(reader, key, 0, 1e9) : 0;
    return value != 0 ? value : otherwise;
}

/* Wavelengths beyond the original context are stretched by the factor, short ones are kept, and those between blend. */
static void scale_as_llama3(Rope *rope, int head_dim, float factor, double length, ConfigReader *scaling)
{
    double low = config_real(scaling, "low_freq_factor", 1e-9, 1e9);
    double high = config_real(scaling, "high_freq_factor", 1e-9, 1e9);
    config_require(scaling, "high_freq_factor", high >= low, "at least low_freq_factor");
    for (float *f = rope->frequencies; f < rope->frequencies + head_dim / 2; f++) {
        float wavelength = 1 / *f * (float)(2 * M_PI);
        float smooth = (1 / wavelength * (float)length - (float)low) / (float)(high - low);
        if (wavelength > (float)(length / low))
            *f /= factor;
        else if (wavelength > (float)(length / high))
            *f = (1 - smooth) * *f / factor + smooth * *f;
    }
}

static double yarn_mscale(double factor, double weight)
{
    return factor <= 1 ? 1 : 0.1 * weight * log(factor) + 1;
}

static float wavelength_over_2pi(double theta, int head_dim, int pair)
{
    double base = (float)theta, exponent = (float)(2 * pair) / (float)head_dim;
    return (float)pow(base, exponent); /* powf's last bit depends on the C library */
}

/* YaRN (Peng et al., 2023) blends along a ramp: from the pair that turns beta_fast times in the original context, to
 * the one that turns beta_slow times. */
static void scale_as_yarn(Rope *rope, int head_dim, double theta, double factor, double length, ConfigReader *scaling)
{
    double low = head_dim * log(length / (real_or(scaling, "beta_fast", 32) * 2 * M_PI)) / (2 * log(theta));
    double high = head_dim * log(length / (real_or(scaling, "beta_slow", 1) * 2 * M_PI)) / (2 * log(theta));
    bool truncate = !json_has(scaling->config, "truncate") || config_bool(scaling, "truncate");
    low = fmax(truncate ? floor(low) : low, 0);
    high = fmin(truncate ? ceil(high) : high, head_dim - 1);
    for (int i = 0; i < head_dim / 2; i++) {
        float kept = 1 - fminf(fmaxf(((float)i - (float)low) / (float)(high == low ? 0.001 : high - low), 0), 1);
        float stretched = 1 / ((float)factor * wavelength_over_2pi(theta, head_dim, i));
        rope->frequencies[i] = stretched * (1 - kept) + rope->frequencies[i] * kept;
    }
    double mscale = real_or(scaling, "mscale", 0), all_dim = real_or(scaling, "mscale_all_dim", 0);
    double usual = mscale != 0 && all_dim != 0 ? yarn_mscale(factor, mscale) / yarn_mscale(factor, all_dim)
                                               : yarn_mscale(factor, 1);
    rope->scale = (float)real_or(scaling, "attention_factor", usual);
}

static void apply_scaling(Rope *rope, int head_dim, double theta, ConfigReader *reader)
{
    ConfigReader scaling = {json_get(reader->config, SCALING), .err = reader->err};
    rope->scaling = ROPE_LINEAR + config_choice(&scaling, "rope_type", LIST_OF("linear", "llama3", "yarn"));
    double positions = real_or(reader, "max_position_embeddings", 1);
    double length = real_or(reader, ORIGINAL_LENGTH, real_or(&scaling, ORIGINAL_LENGTH, positions));
    double factor = rope->scaling == ROPE_YARN ? real_or(&scaling, "factor", positions / length)
                                               : config_real(&scaling, "factor", 1, 1e9);
    if (rope->scaling == ROPE_LLAMA3)
        scale_as_llama3(rope, head_dim, (float)factor, length, &scaling);
    else if (rope->scaling == ROPE_YARN)
        scale_as_yarn(rope, head_dim, theta, factor, length, &scaling);
    else
        for (int i = 0; i < head_dim / 2; i++)
            rope->frequencies[i] /= (float)factor;
    rope->factor = factor;
    rope->context = factor * length;
    if (scaling.failed)
        error_prepend(reader->err, "%s", SCALING);
    reader->failed |= scaling.failed;
}

Rope rope_configure(ConfigReader *reader, int head_dim, const char *theta_key, bool with_scaling)
{
    config_require(reader, PARAMETERS, !json_get(reader->config, PARAMETERS),
                   "one set for all layers, or in Gemma 3 one whose sliding layers are not scaled");
    config_require(reader, "partial_rotary_factor", real_or(reader, "partial_rotary_factor", 1) == 1, "1");
    double theta = config_real(reader, theta_key, 2, 1e12);
    Rope rope = {.theta = theta, .scale = 1};
    for (int i = 0; i < head_dim / 2; i++)
        rope.frequencies[i] = 1 / wavelength_over_2pi(theta, head_dim, i);
    if (with_scaling && json_get(reader->config, SCALING) && !reader->failed)
        apply_scaling(&rope, head_dim, theta, reader);
    return rope;
}
