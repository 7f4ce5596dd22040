/* Products in integers: 8-bit weights by 16-bit activations, summed in 32 bits. Every core gives the same bits.
 *
 * Each row of activations is scaled by its own largest value, so nothing clips or overflows. */

typedef struct {
    const int8_t *weights; /* [panel][depth / run][column in the panel][run], with zeros to fill */
    const float *scales, *bias; /* `bias` may be NULL */
    int rows, depth, width, row_stride;
    int run;   /* the products that one instruction adds to a sum */
    int span;  /* the depth with its filling */
    int limit; /* what a row's largest value becomes */
    int tile_rows, panel;
} et_integer_layer;

#ifdef __GNUC__
typedef int16_t et_short __attribute__((may_alias));
typedef uint32_t et_pair __attribute__((may_alias));

ET_INLINE int16_t et_short_at(const et_short *from) { return *from; }
ET_INLINE void et_put_short(et_short *to, uint32_t bits) { *to = (int16_t)bits; }
#else
/* They lie in an array of floats, which plain C lets only bytes touch. */
typedef struct {
    uint8_t bytes[2];
} et_short;

ET_INLINE int16_t et_short_at(const et_short *from) { return (int16_t)(((const uint8_t *)from)[0] | ((const uint8_t *)from)[1] << 8); }

ET_INLINE void et_put_short(et_short *to, uint32_t bits)
{
    ((uint8_t *)to)[0] = (uint8_t)bits;
    ((uint8_t *)to)[1] = (uint8_t)(bits >> 8);
}
#endif

#if ET_LANES == 1 && defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_DSP) && defined(__OPTIMIZE__)
#define ET_DSP 1
#else
#define ET_DSP 0
#endif
#define ET_SMLAD(layer) (ET_DSP && (layer).panel == 2 && (layer).tile_rows <= 3)

/* Only a layer with much work is worth the flash that long loops take. */
#define ET_HEAVY(layer) ((layer).rows * (layer).depth * (layer).width >= 1 << 16)

/* The bits of 2^-60. */
#define ET_LEAST_REACH 0x21800000

/* Rounds one row, and returns what a step of it is worth, or NaN. Neighbouring pairs lie `apart` shorts apart. */
ET_INLINE float et_round_row(et_short *restrict to, const float *restrict from, et_integer_layer layer, int apart)
{
    uint32_t largest = ET_LEAST_REACH;
    int k = 0;
#if ET_LANES > 1
    const int whole = layer.depth >= ET_LANES;
    et_integers most = (et_integers){0} + ET_LEAST_REACH;
    for (; whole && k < layer.depth; k += ET_LANES) {
        const et_integers size = (et_integers)et_load(from + et_covering(k, layer.depth)) & 0x7fffffff, above = size > most;
        most = (above & size) | (~above & most);
    }
#if ET_HAS_BUILTIN(__builtin_reduce_max)
    largest = (uint32_t)__builtin_reduce_max(most);
#else
    for (int i = 0; i < ET_LANES; i++)
        largest = (uint32_t)most[i] > largest ? (uint32_t)most[i] : largest;
#endif
#endif
    largest <<= 1;
    ET_UNROLL_BY_8
    for (; k < layer.depth; k++)
        largest = et_bits(from[k]) << 1 > largest ? et_bits(from[k]) << 1 : largest;
    largest >>= 1;
    const float reach = et_from_bits(largest), gain = (float)layer.limit / reach;
    k = 0;
#if ET_LANES > 1
    for (; whole && k < layer.depth; k += ET_LANES) {
        const int at = et_covering(k, layer.depth);
        *(et_halves *)(to + at) = __builtin_convertvector((et_integers)(et_load(from + at) * gain + ET_ROUNDER), et_halves);
    }
#endif
    ET_UNROLL_BY_8
    for (; k < layer.depth; k++)
        et_put_short(to + k / 2 * apart + k % 2, et_bits(et_add(et_multiply(from[k], gain), ET_ROUNDER)));
    return largest < ET_INFINITE_BITS ? reach * (1.0f / (float)layer.limit) : ET_NAN;
}

#if ET_LANES > 1 && !ET_HELIUM

typedef uint32_t et_sums __attribute__((vector_size(ET_LANES * 4)));
typedef int16_t et_shorts __attribute__((vector_size(ET_LANES * 4)));
typedef int8_t et_octet_pairs __attribute__((vector_size(ET_LANES * 2), aligned(1), may_alias));

/* Adds to each lane the products of its two weights with the same two activations. */
ET_INLINE et_sums et_add_pairs(et_sums sums, et_shorts weights, et_sums x)
{
#if defined(__AVX512VNNI__) && (ET_LANES == 16 || defined(__AVX512VL__))
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(x));
#elif (ET_LANES == 16 && defined(__AVX512BW__)) || (ET_LANES <= 8 && defined(__AVX2__))
    __asm__("vpmaddwd %2, %1, %0" : "=v"(x) : "v"(weights), "v"(x));
    sums += x;
#elif ET_LANES == 4 && defined(__SSE2__)
    sums += (et_sums)__builtin_ia32_pmaddwd128(weights, (et_shorts)x);
#else
    sums += (et_sums)(((et_integers)weights >> 16) * ((et_integers)x >> 16));
    sums += (et_sums)(((et_integers)((et_sums)weights << 16) >> 16) * ((et_integers)(x << 16) >> 16));
#endif
    return sums;
}

/* `rows` rows of the panel that starts at `column`, with a vector of sums for each ET_LANES columns. */
ET_INLINE void et_vector_tile(
    float *restrict out, const et_short *in, const float *steps, et_integer_layer layer, int column, int rows)
{
    const int vectors = layer.panel / ET_LANES;
    const int8_t *weights = layer.weights + column * layer.span;
    et_sums sums[ET_MAX_TILE];
    ET_UNROLL
    for (int i = 0; i < rows * vectors; i++)
        sums[i] = (et_sums){0};
    ET_ROLLED
    for (int k = 0; k < layer.span; k += layer.run, weights += layer.run * layer.panel) {
        ET_UNROLL
        for (int i = 0; i < rows * vectors; i++) {
            const et_short *x = in + i / vectors * layer.span + k;
            const int8_t *own = weights + i % vectors * layer.run * ET_LANES;
            if (layer.run == 2)
                sums[i] = et_add_pairs(sums[i], __builtin_convertvector(*(const et_octet_pairs *)own, et_shorts),
                                       (et_sums){0} + *(const et_pair *)x);
            else
                sums[i] += (et_sums)(__builtin_convertvector(*(const et_octets *)own, et_integers) * *x);
        }
    }
    ET_UNROLL
    for (int i = 0; i < rows * vectors; i++) {
        const int at = column + i % vectors * ET_LANES;
        const et_vector sum = __builtin_convertvector((et_integers)sums[i], et_vector);
        et_vector scaled = sum * steps[i / vectors] * et_load(layer.scales + at);
        if (layer.bias)
            scaled += et_load(layer.bias + at);
        et_store(out + i / vectors * layer.width + at, scaled);
    }
}

#endif

typedef enum { ET_NARROW, ET_WIDENING, ET_WIDE } et_source;

#if ET_DSP

/* Adds two products to each sum of up to three rows and two columns. The rows' pairs lie side by side. The first
 * tile of a panel may leave its weights widened, which saves each of the others a fifth of its instructions. */
ET_INLINE void et_dual_products(
    uint32_t *sums, const et_short **in, const int8_t **weights, float **wide, et_source source, int rows)
{
    register uint32_t x0 __asm__("r1"), x1 __asm__("r2"), x2 __asm__("r3");
    uint32_t w[2];
    if (source == ET_WIDE)
        __asm__ volatile("ldrd %0, %1, [%2], #8" : "=r"(w[0]), "=r"(w[1]), "+r"(*wide) : : "memory");
    else
        __asm__ volatile("ldr %1, [%2], #4\n\tsxtb16 %0, %1\n\tsxtb16 %1, %1, ror #8" : "=r"(w[0]), "=r"(w[1]), "+r"(*weights));
    if (source == ET_WIDENING)
        __asm__ volatile("strd %1, %2, [%0], #8" : "+r"(*wide) : "r"(w[0]), "r"(w[1]) : "memory");
    if (rows == 3)
        __asm__ volatile("ldmia %3!, {r1-r3}" : "=r"(x0), "=r"(x1), "=r"(x2), "+r"(*in) : : "memory");
    else if (rows == 2)
        __asm__ volatile("ldrd %0, %1, [%2], #8" : "=r"(x0), "=r"(x1), "+r"(*in) : : "memory");
    else
        __asm__ volatile("ldr %0, [%1], #4" : "=r"(x0), "+r"(*in) : : "memory");
    ET_UNROLL
    for (int i = 0; i < 2 * rows; i++)
        __asm__ volatile("smlad %0, %1, %2, %0" : "+r"(sums[i]) : "r"(w[i % 2]), "r"(i < 2 ? x0 : i < 4 ? x1 : x2));
}

#else
#define et_dual_products(sums, in, weights, wide, source, rows) ((void)(wide), (void)(source))
#endif

ET_INLINE void et_scalar_sums(uint32_t *sums, const et_short *in, const int8_t *weights, et_integer_layer layer, int rows)
{
#if defined(__GNUC__) && defined(__thumb__) && !defined(__thumb2__) && defined(__OPTIMIZE__)
    /* One index serves both arrays. A compiler spends a Cortex-M0+'s few registers on offsets, and spills. */
    if (rows == 1 && layer.panel == 2 && layer.run == 1) {
        int at = -2 * layer.span, x, product;
        __asm__(".syntax unified\n1:\n\t.rept 2\n\tldrsh %3, [%5, %2]\n\t"
                "ldrsb %4, [%6, %2]\n\tmuls %4, %3, %4\n\tadds %0, %0, %4\n\tadds %2, #1\n\t"
                "ldrsb %4, [%6, %2]\n\tmuls %4, %3, %4\n\tadds %1, %1, %4\n\tadds %2, #1\n\t.endr\n\tbne 1b"
                : "+l"(sums[0]), "+l"(sums[1]), "+l"(at), "=&l"(x), "=&l"(product)
                : "l"(in + layer.span), "l"(weights + 2 * layer.span) : "cc", "memory");
        return;
    }
#endif
    ET_UNROLL_BY_8
    for (int k = 0; k < layer.span; k += layer.run, weights += layer.run * layer.panel) {
        ET_UNROLL
        for (int i = 0; i < rows * layer.panel; i++) {
            const et_short *x = in + i / layer.panel * layer.span + k;
            const int8_t *own = weights + i % layer.panel * layer.run;
#if ET_HELIUM
            typedef int16_t eight __attribute__((vector_size(16), aligned(2), may_alias));
            typedef int8_t narrow __attribute__((vector_size(8), aligned(1), may_alias));
            if (layer.run == 8) {
#ifdef __clang__
                const eight widened = __builtin_convertvector(*(const narrow *)own, eight);
#else
                /* gcc would widen them one by one. */
                eight widened;
                __asm__("vldrb.s16 %q0, [%1]" : "=w"(widened) : "l"((const narrow *)own));
#endif
                __asm__("vmlava.s16 %0, %q1, %q2" : "+Te"(sums[i]) : "w"(widened), "w"(*(const eight *)x));
                continue;
            }
#endif
            for (int j = 0; j < layer.run; j++)
                sums[i] += (uint32_t)(own[j] * et_short_at(x + j));
        }
    }
}

/* `rows` rows of the panel that starts at `column`, with each sum in a register of its own. */
ET_INLINE void et_integer_tile(
    float *restrict out, float *work, et_integer_layer layer, int column, int row, int rows, et_source source)
{
    const et_short *in = (const et_short *)(work + layer.rows) + row * layer.span;
    const int8_t *weights = layer.weights + column * layer.span;
    uint32_t sums[ET_MAX_TILE];
    out += row * layer.width;
#if ET_LANES > 1 && !ET_HELIUM
    if (layer.panel % ET_LANES == 0 && layer.run <= 2) {
        et_vector_tile(out, in, work + row, layer, column, rows);
        return;
    }
#endif
    ET_UNROLL
    for (int i = 0; i < rows * layer.panel; i++)
        sums[i] = 0;
    float *wide = work + layer.rows + layer.rows * layer.span / 2;
    if (!ET_SMLAD(layer)) {
        et_scalar_sums(sums, in, weights, layer, rows);
    } else if (ET_HEAVY(layer)) {
        ET_UNROLL_BY_25
        for (int k = 0; k < layer.span; k += 2)
            et_dual_products(sums, &in, &weights, &wide, source, rows);
    } else {
        ET_UNROLL_BY_4
        for (int k = 0; k < layer.span; k += 2)
            et_dual_products(sums, &in, &weights, &wide, source, rows);
    }
    ET_UNROLL
    for (int i = 0; i < rows * layer.panel; i++) {
        const int at = i % layer.panel;
        const float sum = et_multiply(et_from_integer((int32_t)sums[i]), (work + row)[i / layer.panel]);
        const float scaled = et_multiply(sum, (layer.scales + column)[at]);
        (out + column)[i / layer.panel * layer.width + at] = layer.bias ? et_add(scaled, (layer.bias + column)[at]) : scaled;
    }
}

/* `work` takes each row's step, the rounded rows, and one panel of two columns as shorts. */
ET_INLINE void et_integer_dense(float *restrict out, float *restrict work, const float *restrict in, et_integer_layer layer)
{
    const int spare = layer.rows % layer.tile_rows, whole = layer.rows - spare;
    const int widens = ET_SMLAD(layer) && ET_HEAVY(layer) && layer.rows > layer.tile_rows;
    et_short *rounded = (et_short *)(work + layer.rows);
    ET_FOR(row, layer.rows) {
        const int abreast = !ET_SMLAD(layer) ? 1 : row < whole ? layer.tile_rows : spare;
        const int place = ET_SMLAD(layer) ? row % layer.tile_rows : 0;
        work[row] = et_round_row(rounded + (row - place) * layer.span + 2 * place, in + row * layer.row_stride, layer, 2 * abreast);
    }
    ET_ROLLED
    for (int column = 0; column < layer.width; column += layer.panel) {
        if (widens)
            et_integer_tile(out, work, layer, column, 0, layer.tile_rows, ET_WIDENING);
        ET_ROLLED
        for (int row = widens * layer.tile_rows; row < whole; row += layer.tile_rows)
            et_integer_tile(out, work, layer, column, row, layer.tile_rows, widens ? ET_WIDE : ET_NARROW);
        if (spare)
            et_integer_tile(out, work, layer, column, whole, spare, widens ? ET_WIDE : ET_NARROW);
    }
}
