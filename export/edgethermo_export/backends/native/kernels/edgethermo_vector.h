/* A vector of ET_LANES floats: the compiler's own vector type, or in plain C99 a single float. */

/* A float16 moved to a float's bit positions is too small by this factor. */
#define ET_HALF_SCALE 0x1p112f

#if ET_LANES > 1

/* Vectors never cross a call, so it does not matter how a build without their registers would pass them. */
#pragma GCC diagnostic ignored "-Wpsabi"

typedef float et_vector __attribute__((vector_size(ET_LANES * 4), aligned(4), may_alias));
typedef int32_t et_integers __attribute__((vector_size(ET_LANES * 4)));
typedef int16_t et_halves __attribute__((vector_size(ET_LANES * 2), aligned(2), may_alias));
typedef int8_t et_octets __attribute__((vector_size(ET_LANES), aligned(1), may_alias));

#define ET_LANE(vector, i) (vector)[i]

ET_INLINE et_vector et_splat(float x) { return x - (et_vector){0}; }

ET_INLINE et_vector et_load_bytes(const int8_t *from)
{
    return __builtin_convertvector(__builtin_convertvector(*(const et_octets *)from, et_integers), et_vector);
}

ET_INLINE et_vector et_load_half(const int16_t *from)
{
    const et_integers wide = __builtin_convertvector(*(const et_halves *)from, et_integers);
    return (et_vector)(wide * (1 << 13) & ~0x70000000) * ET_HALF_SCALE;
}

/* Limits x to [-limit, limit], and passes NaN on. */
ET_INLINE et_vector et_limit(et_vector x, et_vector limit)
{
    const et_integers high = limit < x;
    x = (et_vector)((high & (et_integers)limit) | (~high & (et_integers)x));
    const et_integers low = -limit > x;
    return (et_vector)((low & (et_integers)-limit) | (~low & (et_integers)x));
}

#else

typedef float et_vector;

#define ET_LANE(vector, i) (vector)

ET_INLINE et_vector et_splat(float x) { return x; }

ET_INLINE et_vector et_load_bytes(const int8_t *from) { return *from; }

ET_INLINE et_vector et_load_half(const int16_t *from)
{
    return et_from_bits((uint32_t)*from << 13 & ~0x70000000u) * ET_HALF_SCALE;
}

ET_INLINE et_vector et_limit(et_vector x, et_vector limit)
{
    return et_less(limit, et_abs(x)) ? et_from_bits((et_bits(x) & 0x80000000u) | et_bits(limit)) : x;
}

#endif

ET_INLINE et_vector et_load(const float *from) { return *(const et_vector *)from; }
ET_INLINE void et_store(float *to, et_vector x) { *(et_vector *)to = x; }

/* a * b + c, fused where the CPU can. Only for the nets' kernels, which never feed a tree. */
ET_INLINE et_vector et_fma(et_vector a, et_vector b, et_vector c)
{
#if ET_SOFT_FLOAT
    return et_add(et_multiply(a, b), c);
#elif defined(__clang__)
#pragma STDC FP_CONTRACT ON
    return a * b + c;
#elif defined(__FP_FAST_FMAF)
    for (int i = 0; i < ET_LANES; i++)
        ET_LANE(c, i) = __builtin_fmaf(ET_LANE(a, i), ET_LANE(b, i), ET_LANE(c, i));
    return c;
#else
    return a * b + c;
#endif
}

/* The first `count` floats, or a whole vector if there are that many. */
ET_INLINE et_vector et_load_some(const float *from, int count)
{
    if (count >= ET_LANES)
        return et_load(from);
    et_vector x = {0};
    for (int i = 0; i < count; i++)
        ET_LANE(x, i) = from[i];
    return x;
}

ET_INLINE void et_store_some(float *to, et_vector x, int count)
{
    if (count >= ET_LANES)
        et_store(to, x);
    else
        for (int i = 0; i < count; i++)
            to[i] = ET_LANE(x, i);
}

/* Where the vector that covers position i starts. The last one overlaps its neighbour, and so is whole. */
ET_INLINE int et_covering(int i, int count) { return i + ET_LANES <= count || count < ET_LANES ? i : count - ET_LANES; }
