/* The nets' kernels. Every size is a constant at the call, so the loops unroll and the sums stay in registers. */

enum { ET_MAX_TILE = 32, ET_MAX_PANEL = 8 };

typedef enum { ET_FLOAT32, ET_FLOAT16, ET_INT8 } et_form;

/* out[rows][width] = in[rows][depth] x weights[depth][width] * scales[width] + bias[width] */
typedef struct {
    const void *weights; /* in panels of `tile_vectors` vectors, each panel whole before the next */
    et_form form;
    const float *scales, *bias; /* either may be NULL */
    int rows, depth, width;
    int row_stride, column_stride; /* of `in` */
    int tile_rows, tile_vectors;
} et_layer;

#if ET_LANES == 1 && defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FP) && defined(__ARM_FEATURE_FMA) \
    && defined(__OPTIMIZE__)
#define ET_CORTEX_FPU 1
#else
#define ET_CORTEX_FPU 0
#endif

#if ET_LANES == 4 && defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 2) && defined(__OPTIMIZE__)
#define ET_HELIUM 1
#else
#define ET_HELIUM 0
#endif

/* Adds a product to sum `i` of a tile.
 *
 * On a Cortex-M4 a fused multiply-add is one instruction of three cycles, and an unfused one is two of one
 * cycle each, if something stands between them. So every third is unfused, around its neighbour. */
ET_INLINE void et_multiply_add(et_vector *sums, const float *x, const et_vector *row, et_layer layer, int i, int count)
{
    const int vectors = layer.tile_vectors;
#if ET_CORTEX_FPU
    float product;
    if (ET_SLOW_FMA && i % 3 == 0 && i + 1 < count)
        __asm__("vmul.f32 %2, %3, %4\n\tvfma.f32 %1, %5, %6\n\tvadd.f32 %0, %0, %2"
                : "+t"(sums[i]), "+t"(sums[i + 1]), "=&t"(product)
                : "t"(x[i / vectors * layer.row_stride]), "t"(row[i % vectors]),
                  "t"(x[(i + 1) / vectors * layer.row_stride]), "t"(row[(i + 1) % vectors]));
    else if (!ET_SLOW_FMA || i % 3 != 1)
        sums[i] = __builtin_fmaf(x[i / vectors * layer.row_stride], row[i % vectors], sums[i]);
#else
    (void)count;
    sums[i] = et_fma(et_splat(x[i / vectors * layer.row_stride]), row[i % vectors], sums[i]);
#endif
}

/* Loads one row of a panel, and returns where the next one starts. */
ET_INLINE const void *et_weights(et_vector *row, const void *from, et_layer layer)
{
    const int count = layer.tile_vectors * ET_LANES;
#if ET_CORTEX_FPU
    /* Compilers load floats one by one, which takes twice the cycles. */
    register float s0 __asm__("s0"), s1 __asm__("s1"), s2 __asm__("s2"), s3 __asm__("s3");
    register float s4 __asm__("s4"), s5 __asm__("s5"), s6 __asm__("s6");
#define ET_LOAD(n, registers) \
    if (layer.form == ET_FLOAT32 && count == n) { \
        __asm__("vldmia %0!, " registers \
                : "+r"(from), "=t"(s0), "=t"(s1), "=t"(s2), "=t"(s3), "=t"(s4), "=t"(s5), "=t"(s6)); \
        row[0] = s0, row[1] = s1, row[2] = s2, row[3] = s3, row[4] = s4, row[5] = s5, row[6] = s6; \
        return from; \
    }
    ET_LOAD(4, "{s0-s3}") ET_LOAD(5, "{s0-s4}") ET_LOAD(6, "{s0-s5}") ET_LOAD(7, "{s0-s6}")
#undef ET_LOAD
#endif
    ET_UNROLL
    for (int i = 0; i < layer.tile_vectors; i++)
        row[i] = layer.form == ET_INT8      ? et_load_bytes((const int8_t *)from + i * ET_LANES)
                 : layer.form == ET_FLOAT16 ? et_load_half((const int16_t *)from + i * ET_LANES)
                                            : et_load((const float *)from + i * ET_LANES);
    return (const char *)from + count * (4 >> layer.form);
}

/* `rows` rows of the panel that starts at `column`. */
ET_INLINE void et_tile(float *restrict out, const float *restrict in, et_layer layer, int column, int rows)
{
    const int vectors = layer.tile_vectors;
    const void *weights = (const char *)layer.weights + column * layer.depth * (4 >> layer.form);
    et_vector sums[ET_MAX_TILE], row[ET_MAX_PANEL];
    ET_UNROLL
    for (int i = 0; i < rows * vectors; i++)
        sums[i] = layer.bias && !layer.scales ? et_load(layer.bias + column + i % vectors * ET_LANES) : et_splat(0);
    int k = 0;
#if ET_HELIUM
    /* Helium multiplies by the core's own registers, which load in pairs. */
    if (layer.column_stride == 1 && rows <= 3) {
        const float *next[3] = {in, in + (rows > 1) * layer.row_stride, in + (rows - 1) * layer.row_stride};
        et_layer paired = layer;
        paired.row_stride = 2;
        _Pragma("GCC unroll 5")
        for (; k + 2 <= layer.depth; k += 2) {
            float x[6];
            ET_UNROLL
            for (int i = 0; i < rows; i++)
                __asm__("ldrd %0, %1, [%2], #8" : "=r"(x[2 * i]), "=r"(x[2 * i + 1]), "+r"(next[i]) : : "memory");
            ET_UNROLL
            for (int i = 0; i < 2 * rows * vectors; i++) {
                if (i % (rows * vectors) == 0)
                    weights = et_weights(row, weights, layer);
                et_multiply_add(sums, x + i / (rows * vectors), row, paired, i % (rows * vectors), rows * vectors);
            }
        }
    }
#endif
    ET_UNROLL_SCALAR
    for (; k < layer.depth; k++) {
        weights = et_weights(row, weights, layer);
        ET_UNROLL
        for (int i = 0; i < rows * vectors; i++)
            et_multiply_add(sums, in + k * layer.column_stride, row, layer, i, rows * vectors);
    }
    ET_UNROLL
    for (int i = 0; i < rows * vectors; i++) {
        const int at = column + i % vectors * ET_LANES;
        if (layer.scales)
            sums[i] = et_fma(sums[i], et_load(layer.scales + at), layer.bias ? et_load(layer.bias + at) : et_splat(0));
        et_store(out + i / vectors * layer.width + at, sums[i]);
    }
}

/* Panels are the outer loop, so that each is fetched from memory once. */
ET_INLINE void et_dense(float *restrict out, const float *restrict in, et_layer layer)
{
    const int spare = layer.rows % layer.tile_rows, whole = layer.rows - spare;
    ET_ROLLED
    for (int column = 0; column < layer.width; column += layer.tile_vectors * ET_LANES) {
        ET_ROLLED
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

ET_INLINE void et_delegate(float *out, const float *in, void (*net)(int, const float *, float *), int index)
{
    net(index, in, out);
}

/* tanh as a minimax ratio of polynomials, within 4e-7. At the limit it is exactly 1, fused or not. */
ET_INLINE et_vector et_tanh_of(et_vector x)
{
#if ET_SOFT_FLOAT
    if (et_is_missing(x))
        return x;
#endif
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

ET_ONCE void et_tanh(float *restrict out, const float *restrict in, int count)
{
    for (int i = 0; i < count; i += ET_LANES) {
        const int at = et_covering(i, count);
        et_store_some(out + at, et_tanh_of(et_load_some(in + at, count)), count);
    }
}

/* Each gate of an LSTM is the sum of a part from the input and a part from the state, in ONNX's order:
 * input, output, forget, candidate. */
typedef struct {
    const float *from_input, *from_state, *old_cell;
    int from_input_stride, from_state_stride, old_cell_stride;
    int with_from_state, with_old_cell; /* without, they are zeros */
    int rows, size;
    const float *cubics; /* for `et_squash` */
    int exact;           /* every core must give the same bits, for products in integers follow */
    const uint16_t *table; /* for `et_integer_tanh`, if the gates use that */
} et_gates;

/* Limits x as `et_limit` does. A small core gains by a branch that is seldom taken, which the asm keeps. */
ET_INLINE et_vector et_within(et_vector x, float limit)
{
#if ET_LANES == 1 && defined(__GNUC__)
    if (__builtin_expect(!et_less(limit, et_abs(x)), 1))
        return x;
    __asm__ volatile("");
#endif
    return et_limit(x, et_splat(limit));
}

/* x (x^4 + a x^2 + b) / (c x^4 + d x^2 + e), with nothing fused. */
ET_INLINE et_vector et_ratio(et_vector x, float a, float b, float c, float d, float e)
{
    const et_vector square = x * x;
#if ET_CORTEX_FPU
    /* Taking turns, so that no instruction waits for the one before it. */
    float above, below;
    __asm__("vadd.f32 %0, %3, %4\n\tvmul.f32 %1, %3, %6\n\tvmul.f32 %0, %0, %3\n\tvadd.f32 %1, %1, %7\n\t"
            "vadd.f32 %0, %0, %5\n\tvmul.f32 %1, %1, %3\n\tvmul.f32 %0, %0, %2\n\tvadd.f32 %1, %1, %8"
            : "=&t"(above), "=&t"(below) : "t"(x), "t"(square), "t"(a), "t"(b), "t"(c), "t"(d), "t"(e));
    return above / below;
#else
    return x * ((square + a) * square + b) / ((square * c + d) * square + e);
#endif
}

/* Within 5e-5. passes/exact.py has the same numbers. */
ET_INLINE et_vector et_exact_tanh(et_vector x)
{
    return et_ratio(et_within(x, 5.0f), 155.28436f, 1526.1584f, 19.29577f, 663.2586f, 1526.4476f);
}

ET_INLINE et_vector et_exact_sigmoid(et_vector x)
{
    return et_ratio(et_within(x, 10.0f), 621.13745f, 24418.535f, 77.18308f, 10612.138f, 97692.65f) + 0.5f;
}

#if ET_LANES == 1
/* tanh(x), or with `halved` the sigmoid, as `integer_tanh` in passes/exact.py spells it out. */
ET_ONCE float et_integer_tanh(const uint16_t *table, float x, uint32_t halved)
{
    const uint32_t bits = et_bits(x), exponent = bits << 1 >> 24, shift = 145 + halved - exponent, last = 6 * 8192 - 1;
    if (et_is_missing(x))
        return x;
    uint32_t steps = exponent > 144 ? last : shift > 31 ? 0 : (bits << 8 | ET_SIGN) >> shift;
    steps = steps < last ? steps : last;
    table += steps >> 8;
    const int32_t size = table[0] * 256 + (table[1] - table[0]) * (int32_t)(steps & 255);
    const int32_t whole = (et_less(x, 0.0f) ? -size : size) + (int32_t)(halved << 23);
    return whole == 0 ? 0.0f : et_from_bits(et_bits(et_from_integer(whole)) - ((23 + halved) << 23));
}
#else
#define et_integer_tanh(table, x, halved) (x)
#endif

/* tanh. On a small core it is quicker as a cubic for each eighth from -8 to 8, and then needs a finite x. */
ET_INLINE et_vector et_squash(et_gates gates, et_vector x)
{
    if (gates.table)
        return et_integer_tanh(gates.table, x, 0);
    if (gates.exact)
        return et_exact_tanh(x);
#if ET_CORTEX_FPU
    register float s8 __asm__("s8") = x, s9 __asm__("s9"), s10 __asm__("s10"), s11 __asm__("s11");
    const float *row;
    __asm__("vcvt.s32.f32 s8, s8, #16\n\tvmov %0, s8\n\tssat %0, #7, %0, asr #13\n\t"
            "add %0, %5, %0, lsl #4\n\tvldmia %0, {s8-s11}"
            : "=&r"(row), "+t"(s8), "=t"(s9), "=t"(s10), "=t"(s11) : "r"(gates.cubics + 4 * 64) : "cc");
    return s8 + x * (s9 + x * (s10 + x * s11));
#elif ET_HELIUM
    et_vector rows, a, b;
    __asm__("vcvt.s32.f32 %q0, %q3, #28\n\tvshr.s32 %q0, %q0, #25\n\tvshl.i32 %q0, %q0, #4\n\tvadd.i32 %q0, %q0, %4\n\t"
            "vldrw.u32 %q2, [%q0, #12]\n\tvldrw.u32 %q1, [%q0, #8]\n\tvfma.f32 %q1, %q2, %q3\n\t"
            "vldrw.u32 %q2, [%q0, #4]\n\tvfma.f32 %q2, %q1, %q3\n\t"
            "vldrw.u32 %q1, [%q0]\n\tvfma.f32 %q1, %q2, %q3"
            : "=&w"(rows), "=&w"(a), "=&w"(b) : "w"(x), "r"(gates.cubics + 4 * 64));
    return a;
#elif ET_LANES == 1
    const float *row = gates.cubics + 4 * (et_abs(x) < 7.9f ? (int)(x * 8 + 64) : x < 0 ? 0 : 127);
    return row[0] + x * (row[1] + x * (row[2] + x * row[3]));
#else
    return et_tanh_of(x);
#endif
}

ET_INLINE et_vector et_gate(et_gates gates, int row, int gate, int at)
{
    at += gate * gates.size;
    et_vector x = et_load_some(gates.from_input + row * gates.from_input_stride + at, gates.size);
    if (gates.with_from_state)
        x += et_load_some(gates.from_state + row * gates.from_state_stride + at, gates.size);
    return x;
}

/* The sigmoid of a gate. */
ET_INLINE et_vector et_open(et_gates gates, int row, int gate, int at)
{
    if (gates.table)
        return et_integer_tanh(gates.table, et_gate(gates, row, gate, at), 1);
    if (gates.exact)
        return et_exact_sigmoid(et_gate(gates, row, gate, at));
    return et_fma(et_squash(gates, et_gate(gates, row, gate, at) * 0.5f), et_splat(0.5f), et_splat(0.5f));
}

ET_INLINE void et_lstm(float *restrict hidden, float *restrict cell, et_gates gates)
{
    const int size = gates.size;
    ET_FOR(row, gates.rows) {
        ET_ROLLED
        for (int i = 0; i < size; i += ET_LANES) {
            const int at = et_covering(i, size);
            et_vector sum = et_open(gates, row, 0, at) * et_squash(gates, et_gate(gates, row, 3, at));
            if (gates.with_old_cell) {
                const et_vector old = et_load_some(gates.old_cell + row * gates.old_cell_stride + at, size);
                const et_vector kept = et_open(gates, row, 2, at);
                if (gates.exact)
                    sum += kept * old;
                else
                    sum = et_fma(kept, old, sum);
            }
            et_store_some(cell + row * size + at, sum, size);
        }
        /* A loop of its own, because one chain through two divisions is too long to overlap with the next. */
        ET_ROLLED
        for (int i = 0; i < size; i += ET_LANES) {
            const int at = et_covering(i, size);
            const et_vector shown = et_squash(gates, et_load_some(cell + row * size + at, size));
            et_store_some(hidden + row * size + at, et_open(gates, row, 1, at) * shown, size);
        }
    }
}
