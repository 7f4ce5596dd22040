/* The nets' kernels. Every size is a constant at the call, so the loops unroll and the sums stay in registers. */
#ifndef EDGETHERMO_NETS_H
#define EDGETHERMO_NETS_H

#include "edgethermo_vector.h"

#define ET_MAX_TILE 32

/* out[rows][width] = in[rows][depth] x weights[depth][width] + bias[width] */
typedef struct {
    const void *weights; /* in panels of `tile_vectors` vectors, each panel whole before the next */
    const float *bias;
    int half; /* the weights are float16 */
    int rows, depth, width;
    int row_stride, column_stride; /* of `in` */
    int tile_rows, tile_vectors;
} et_layer;

ET_INLINE et_vector et_weight(et_layer layer, int at)
{
    return layer.half ? et_load_half((const int16_t *)layer.weights + at) : et_load((const float *)layer.weights + at);
}

/* `rows` rows of the panel that starts at `column`. */
ET_INLINE void et_tile(float *restrict out, const float *restrict in, et_layer layer, int column, int rows)
{
    const int vectors = layer.tile_vectors;
    et_vector sums[ET_MAX_TILE];
    ET_UNROLL
    for (int i = 0; i < rows * vectors; i++)
        sums[i] = et_load(layer.bias + column + i % vectors * ET_LANES);
    for (int k = 0; k < layer.depth; k++) {
        const int at = column * layer.depth + k * vectors * ET_LANES;
        ET_UNROLL
        for (int i = 0; i < rows * vectors; i++) {
            const float x = in[i / vectors * layer.row_stride + k * layer.column_stride];
            sums[i] = et_fma(et_splat(x), et_weight(layer, at + i % vectors * ET_LANES), sums[i]);
        }
    }
    ET_UNROLL
    for (int i = 0; i < rows * vectors; i++)
        et_store(out + i / vectors * layer.width + column + i % vectors * ET_LANES, sums[i]);
}

/* Panels are the outer loop, so that each is fetched from memory once. */
ET_INLINE void et_dense(float *restrict out, const float *restrict in, et_layer layer)
{
    const int spare = layer.rows % layer.tile_rows, whole = layer.rows - spare;
    for (int column = 0; column < layer.width; column += layer.tile_vectors * ET_LANES) {
        for (int row = 0; row < whole; row += layer.tile_rows)
            et_tile(out + row * layer.width, in + row * layer.row_stride, layer, column, layer.tile_rows);
        if (spare)
            et_tile(out + whole * layer.width, in + whole * layer.row_stride, layer, column, spare);
    }
}

/* out[rows][width] = in[rows][depth] x transposed[width][depth] + bias[width], for a small width. */
ET_INLINE void et_dots(
    float *restrict out, const float *restrict in, const float *transposed, const float *bias,
    int rows, int depth, int width)
{
    const int spare = depth % ET_LANES, whole = depth - spare;
    for (int i = 0; i < rows * width; i++) {
        const float *x = in + i / width * depth, *weights = transposed + i % width * depth;
        et_vector sums = et_load_some(x + whole, spare) * et_load_some(weights + whole, spare);
        for (int k = 0; k < whole; k += ET_LANES)
            sums = et_fma(et_load(x + k), et_load(weights + k), sums);
        ET_UNROLL
        for (int lane = ET_LANES - 1; lane > 0; lane--)
            ET_LANE(sums, (lane - 1) / 2) += ET_LANE(sums, lane);
        out[i] = ET_LANE(sums, 0) + bias[i % width];
    }
}

/* tanh as a minimax ratio of polynomials, within 4e-7. At the limit it is exactly 1, fused or not. */
ET_INLINE et_vector et_tanh_of(et_vector x)
{
    x = et_limit(x, et_splat(8.134375f));
    const et_vector square = x * x;
    et_vector above = et_fma(square, et_splat(1.5208975e-8f), et_splat(2.1879565e-5f));
    et_vector below = et_fma(square, et_splat(8.513798e-7f), et_splat(3.4098013e-4f));
    above = et_fma(square, above, et_splat(3.57069e-3f));
    below = et_fma(square, below, et_splat(2.6160996e-2f));
    above = et_fma(square, above, et_splat(0.13443737f));
    below = et_fma(square, below, et_splat(0.46777064f));
    return x * et_fma(square, above, et_splat(1)) / et_fma(square, below, et_splat(1));
}

ET_INLINE et_vector et_sigmoid_of(et_vector x)
{
    return et_fma(et_tanh_of(x * 0.5f), et_splat(0.5f), et_splat(0.5f));
}

ET_ONCE void et_tanh(float *restrict out, const float *restrict in, int count)
{
    for (int i = 0; i < count; i += ET_LANES) {
        const int at = et_covering(i, count);
        et_store_some(out + at, et_tanh_of(et_load_some(in + at, count)), count);
    }
}

/* Advances `rows` LSTM cells. Each gate is the sum of a part from the input and a part from the state,
 * in ONNX's order: input, output, forget, candidate. */
ET_INLINE void et_lstm(
    float *restrict hidden, float *restrict cell, const float *from_input, int input_stride,
    const float *from_state, int state_stride, const float *old_cell, int cell_stride, int rows, int size)
{
    for (int row = 0; row < rows; row++) {
        const float *x = from_input + row * input_stride, *h = from_state + row * state_stride;
        for (int i = 0; i < size; i += ET_LANES) {
            const int at = et_covering(i, size);
#define ET_GATE(n) (et_load_some(x + n * size + at, size) + et_load_some(h + n * size + at, size))
            const et_vector kept = et_sigmoid_of(ET_GATE(2)) * et_load_some(old_cell + row * cell_stride + at, size);
            et_store_some(cell + row * size + at, et_fma(et_sigmoid_of(ET_GATE(0)), et_tanh_of(ET_GATE(3)), kept), size);
        }
        /* A loop of its own, because one chain through two divisions is too long to overlap with the next. */
        for (int i = 0; i < size; i += ET_LANES) {
            const int at = et_covering(i, size);
            const et_vector shown = et_tanh_of(et_load_some(cell + row * size + at, size));
            et_store_some(hidden + row * size + at, et_sigmoid_of(ET_GATE(1)) * shown, size);
#undef ET_GATE
        }
    }
}

#endif
