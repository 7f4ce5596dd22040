/* The forests' kernels. Nothing branches on a feature, so no time goes on mispredictions, and many trees
 * are under way at once, so each one's loads hide behind the others'. */

/* What a walk needs, whichever way the trees are stored. */
typedef struct {
    const float *features;
    uint32_t *keys; /* room for `sides` * `count` */
    et_word *sums;  /* four rows of `width` zeros */
    int count, sides;
    int complete;   /* no feature can be missing */
    int trees, depth;
    int width;      /* values in a leaf */
    int leaf_bytes;
    int whole;      /* whether leaves are whole numbers of `grain`, and not floats */
    float grain;
} et_forest;

/* A missing feature is the highest key in the first `count` and the lowest in the second, so a split picks
 * its side for missing values by which it reads. */
ET_INLINE void et_keys(et_forest forest, uint32_t mask, uint32_t less)
{
#if ET_LANES == 1
    ET_UNROLL_BY_8
#else
    ET_UNROLL_SCALAR
#endif
    for (int i = 0; i < forest.count; i++) {
        uint32_t *high = forest.keys + i, *low = high + (forest.sides - 1) * forest.count;
#if ET_LANES == 1 && defined(__GNUC__)
        /* Small cores gain by a branch that is seldom taken, and the empty asm keeps it one. */
        *high = *low = (et_ordinal(forest.features[i]) & mask) - less;
        if (__builtin_expect(forest.complete || !et_is_missing(forest.features[i]), 1))
            continue;
        __asm__ volatile("");
#endif
        *low = (et_key(forest.features[i], 0x100) & mask) - less;
        *high = (et_key(forest.features[i], ~0u) & mask) - less;
    }
}

/* 2 * at, plus 1 if the key is above the threshold. Compilers spend twice the instructions on it.
 * Arm's carry says "not below", so there the keys are ET_LOWERED by one. */
ET_INLINE size_t et_descend(size_t at, uint32_t threshold, const uint32_t *key)
{
#if defined(__GNUC__) && defined(__x86_64__)
#define ET_LOWERED 0
    __asm__("cmp %2, %1\n\tadc %0, %0" : "+r"(at) : "r"(threshold), "m"(*key) : "cc");
    return at;
#elif defined(__GNUC__) && defined(__aarch64__)
#define ET_LOWERED 1
    __asm__("cmp %w2, %w1\n\tadc %0, %0, %0" : "+r"(at) : "r"(threshold), "r"(*key) : "cc");
    return at;
#else
#define ET_LOWERED 0
    return 2 * at + (*key > threshold);
#endif
}

/* a + b, plus 1 if the key is not above the threshold. That is what Arm's carry says. x86's says "below",
 * so there the keys are ET_LESS by one. */
ET_INLINE size_t et_carry(size_t a, size_t b, uint32_t threshold, const uint32_t *key)
{
#if defined(__GNUC__) && defined(__x86_64__)
#define ET_LESS 1
    __asm__("cmp %2, %3\n\tadc %1, %0" : "+r"(a) : "re"(b), "r"(threshold), "m"(*key) : "cc");
#elif defined(__GNUC__) && defined(__thumb2__)
#define ET_LESS 0
    __asm__("cmp %3, %4\n\tadc %0, %1, %2" : "=r"(a) : "r"(a), "rI"(b), "r"(threshold), "r"(*key) : "cc");
#else
#define ET_LESS 0
    a += b + (*key <= threshold);
#endif
    return a;
}

ET_INLINE size_t et_child(size_t node, uint32_t threshold, const uint32_t *key)
{
#if defined(__GNUC__) && defined(__thumb2__)
    __asm__ volatile("cmp %1, %2\n\tadcs %0, %0" : "+r"(node) : "r"(threshold), "r"(*key) : "cc");
    return node;
#else
    return et_carry(node, node, threshold, key);
#endif
}

/* Four rows of sums take turns, so that one addition need not wait for the last. */
ET_INLINE void et_add_leaf(et_forest forest, const void *leaves, size_t at)
{
    const int width = forest.width, rows = forest.whole ? 1 : 4;
    ET_UNROLL
    for (int target = 0; target < width; target++) {
        const size_t leaf = at * (size_t)width + (size_t)target;
        et_word sum = forest.sums[target];
        if (!forest.whole) {
            sum.value = et_add(sum.value, ((const et_word *)leaves)[leaf].value);
        } else {
            const int32_t grains = forest.leaf_bytes == 4   ? ((const int32_t *)leaves)[leaf]
                                   : forest.leaf_bytes == 2 ? ((const int16_t *)leaves)[leaf]
                                                            : ((const int8_t *)leaves)[leaf];
            sum.bits += (uint32_t)grains;
        }
        ET_UNROLL
        for (int row = 0; row < rows - 1; row++)
            forest.sums[row * width + target] = forest.sums[(row + 1) * width + target];
        forest.sums[(rows - 1) * width + target] = sum;
    }
}

ET_INLINE void et_totals(float *out, et_forest forest)
{
    ET_UNROLL
    for (int target = 0; target < forest.width; target++) {
        const et_word *sums = forest.sums + target;
        const et_word a = sums[0], b = sums[forest.width], c = sums[2 * forest.width], d = sums[3 * forest.width];
        out[target] = forest.whole ? et_multiply(et_from_integer((int32_t)a.bits), forest.grain)
                                   : et_add(et_add(a.value, b.value), et_add(c.value, d.value));
    }
}

/* Trees filled out to one depth and numbered as one heap: the roots start at `trees`, and the children of
 * node n are 2n on the right and 2n + 1 on the left. A level then takes a microcontroller five instructions. */
typedef struct {
    const uint32_t *thresholds;
    const uint8_t *keys; /* NULL if each is the lowest byte of its threshold, which then has 24 bits */
    const void *leaves;
} et_heap;

enum { ET_ABREAST = 8 };

ET_INLINE void et_walk_abreast(et_forest forest, et_heap heap, size_t first, int count)
{
    size_t at[ET_ABREAST];
    ET_UNROLL
    for (int tree = 0; tree < count; tree++)
        at[tree] = first + (size_t)tree;
    ET_UNROLL
    for (int level = 0; level < forest.depth; level++) {
        ET_UNROLL
        for (int tree = 0; tree < count; tree++) {
            const uint32_t threshold = heap.thresholds[at[tree]];
            const uint32_t *key = forest.keys + (heap.keys ? heap.keys[at[tree]] : threshold & 0xff);
            at[tree] = et_carry(level ? at[tree] : 2 * first, level ? at[tree] : 2 * (size_t)tree, threshold, key);
        }
    }
    ET_UNROLL
    for (int tree = 0; tree < count; tree++)
        et_add_leaf(forest, heap.leaves, at[tree]);
#if ET_CORTEX_FPU
    /* Or the compiler leaves every leaf to the end, and keeps their numbers on the stack till then. */
    for (int row = 0; row < 4 * forest.width && !forest.whole; row++)
        __asm__ volatile("" : "+t"(forest.sums[row].value) : : "memory");
#endif
}

ET_INLINE void et_walk_heap(et_forest forest, et_heap heap)
{
    const size_t trees = (size_t)forest.trees, abreast = sizeof(size_t) == 8 ? ET_ABREAST : 4, spare = trees % abreast;
    /* The tables leave out the numbers before the first root and the first leaf. */
    heap.thresholds = et_origin((uintptr_t)heap.thresholds - 4 * trees);
    heap.leaves = et_origin((uintptr_t)heap.leaves - (trees << forest.depth) * (size_t)(forest.width * forest.leaf_bytes));
    et_keys(forest, heap.keys ? ~0u : ~0xffu, ET_LESS);
    /* A small forest is worth the flash that writing it out takes. */
    if (forest.trees <= 24) {
        ET_UNROLL
        for (size_t first = trees; first < 2 * trees - spare; first += abreast)
            et_walk_abreast(forest, heap, first, (int)abreast);
    } else {
        ET_ROLLED
        for (size_t first = trees; first < 2 * trees - spare; first += abreast)
            et_walk_abreast(forest, heap, first, (int)abreast);
    }
    et_walk_abreast(forest, heap, 2 * trees - spare, (int)spare);
}

/* Where node n leads in one to four levels. With constant tables each key is known, so that a level is a load,
 * a comparison and a branch. */
#define ET_KEY(n) (forest.keys + (heap.keys ? heap.keys[n] : heap.thresholds[(n) - trees] & 0xff))
#define ET_RIGHT(n) (*ET_KEY(n) + ET_LESS > thresholds[n])
#define ET_LEVELS_1(n) et_child(n, thresholds[n], ET_KEY(n))
#define ET_LEVELS_2(n) (ET_RIGHT(n) ? ET_LEVELS_1(2 * (n)) : ET_LEVELS_1(2 * (n) + 1))
#define ET_LEVELS_3(n) (ET_RIGHT(n) ? ET_LEVELS_2(2 * (n)) : ET_LEVELS_2(2 * (n) + 1))
#define ET_LEVELS_4(n) (ET_RIGHT(n) ? ET_LEVELS_3(2 * (n)) : ET_LEVELS_3(2 * (n) + 1))

/* A heap with few trees, whose top four levels are worth the flash that they take as code. */
ET_INLINE void et_walk_branching(et_forest forest, et_heap heap)
{
    const size_t trees = (size_t)forest.trees;
    const uint32_t *const thresholds = et_origin((uintptr_t)heap.thresholds - 4 * trees);
    const void *const leaves = et_origin((uintptr_t)heap.leaves - (trees << forest.depth) * (size_t)(forest.width * forest.leaf_bytes));
    et_keys(forest, heap.keys ? ~0u : ~0xffu, ET_LESS);
    ET_UNROLL
    for (size_t root = trees; root < 2 * trees; root++) {
        size_t at = ET_LEVELS_4(root);
        ET_UNROLL
        for (int level = 4; level < forest.depth; level++)
            at = et_child(at, thresholds[at], forest.keys + (heap.keys ? heap.keys[at] : thresholds[at] & 0xff));
        et_add_leaf(forest, leaves, at);
        /* Or the compiler leaves every leaf to the end, and keeps them on the stack till then. */
        forest.sums[0].bits = (uint32_t)et_hidden(forest.sums[0].bits);
    }
}

/* Trees filled out to one depth, under tops. Each way out of a top leads to a branch: a small heap whose
 * keys, thresholds and leaves lie together, in few cache lines. */
typedef struct {
    et_tops tops;
    const uint32_t *branches;
} et_ranked;

enum { ET_BATCH = 128 };

/* Adds up `count` trees, given the branch that each has reached. */
ET_INLINE void et_walk_branches(et_forest forest, const uint32_t *const *branches, int depth, int count)
{
    const int key_words = depth ? ((1 << depth) + 3) / 4 : 0;
    size_t at[ET_ABREAST];
    ET_UNROLL
    for (int tree = 0; tree < count; tree++)
        at[tree] = 1;
    ET_UNROLL
    for (int level = 0; level < depth; level++) {
        ET_UNROLL
        for (int tree = 0; tree < count; tree++) {
            const uint32_t *key = forest.keys + ((const uint8_t *)branches[tree])[at[tree]];
            at[tree] = et_descend(at[tree], branches[tree][(size_t)key_words + at[tree] - 1], key);
#if defined(__GNUC__) && defined(__aarch64__)
            /* The loads of more than four trees at once would spill. */
            if (tree % 4 == 3)
                __asm__ volatile("" : "+r"(at[tree]), "+r"(at[tree - 1]), "+r"(at[tree - 2]), "+r"(at[tree - 3]) : : "memory");
#endif
        }
    }
    ET_UNROLL
    for (int tree = 0; tree < count; tree++)
        et_add_leaf(forest, branches[tree] + key_words + (1 << depth) - 1, at[tree] - ((size_t)1 << depth));
}

/* Adds up the `count` trees from `first` on. All pass their tops first, while their branches are fetched. */
ET_INLINE void et_walk_batch(et_forest forest, et_ranked tables, const int8_t *ranks, size_t first, int count)
{
    const int top = tables.tops.depth, below = forest.depth - top, spare = count % ET_ABREAST;
    const size_t words = (size_t)((below ? ((1 << below) + 3) / 4 : 0) + ((1 + forest.width) << below) - 1);
    const uint32_t *branches[ET_BATCH];
    ET_ROLLED
    for (int start = 0; start < count; start += ET_GROUP) {
        const uint32_t *group = tables.branches + (tables.tops.leaves ? 0 : ((first + (size_t)start) << top) * words);
        const int trees = count - start < ET_GROUP ? count - start : ET_GROUP;
        uint8_t exits[ET_GROUP];
        et_walk_tops(exits, ranks, tables.tops, (first + (size_t)start) / ET_GROUP);
        if (tables.tops.leaves) {
            forest.sums[0].bits += et_sum_of_group(exits) - 128 * ET_GROUP;
            continue;
        }
        ET_UNROLL_BY_4
        for (int tree = 0; tree < trees; tree++) {
            const uint32_t *branch = group + (((size_t)tree << top) + exits[tree]) * words;
            if (below == 0) {
                et_add_leaf(forest, branch, 0);
                continue;
            }
            branches[start + tree] = branch;
            for (size_t word = 0; word < words && word < 48; word += 24)
                ET_PREFETCH(branch + word);
        }
    }
    if (below) {
        ET_ROLLED
        for (int tree = 0; tree < count - spare; tree += ET_ABREAST)
            et_walk_branches(forest, branches + tree, below, ET_ABREAST);
        et_walk_branches(forest, branches + count - spare, below, spare);
    }
}

ET_INLINE void et_walk_ranked(et_forest forest, et_ranked tables)
{
    const int spare = forest.trees % ET_BATCH, whole = forest.trees - spare;
    int8_t ranks[ET_MAX_RANKS] = {0};
    et_rank(ranks, forest.features, forest.count, tables.tops);
    if (forest.depth > tables.tops.depth)
        et_keys(forest, ~0u, ET_LOWERED);
    ET_ROLLED
    for (int first = 0; first < whole; first += ET_BATCH)
        et_walk_batch(forest, tables, ranks, (size_t)first, ET_BATCH);
    et_walk_batch(forest, tables, ranks, (size_t)whole, spare);
}

/* Trees too sparse to fill out, each stored breadth first. A leaf leads to itself. */
typedef struct {
    et_tops tops;
    const uint32_t *roots; /* the node below each way out of each tree's top */
    const uint32_t *thresholds;
    const uint16_t *keys;
    const uint16_t *to_left; /* how far on a node's left child is; the right one follows it */
    const uint16_t *depths;  /* the most levels below the top in each ET_ABREAST trees */
    const void *leaves;      /* one for every node */
} et_linked;

ET_INLINE void et_walk_linked(et_forest forest, et_linked tables)
{
    int8_t ranks[ET_MAX_RANKS] = {0};
    uint8_t exits[ET_GROUP] = {0};
    et_keys(forest, ~0u, 0);
    if (tables.tops.depth)
        et_rank(ranks, forest.features, forest.count, tables.tops);
    ET_ROLLED
    for (size_t first = 0; first < (size_t)forest.trees; first += ET_ABREAST) {
        size_t at[ET_ABREAST];
        if (tables.tops.depth && first % ET_GROUP == 0)
            et_walk_tops(exits, ranks, tables.tops, first / ET_GROUP);
        ET_UNROLL
        for (size_t tree = 0; tree < ET_ABREAST; tree++)
            at[tree] = tables.roots[((first + tree) << tables.tops.depth) + exits[first % ET_GROUP + tree]];
        for (int level = 0; level < tables.depths[first / ET_ABREAST]; level++) {
            ET_UNROLL
            for (int tree = 0; tree < ET_ABREAST; tree++)
                at[tree] += (size_t)tables.to_left[at[tree]] + (forest.keys[tables.keys[at[tree]]] > tables.thresholds[at[tree]]);
        }
        ET_UNROLL
        for (int tree = 0; tree < ET_ABREAST; tree++)
            et_add_leaf(forest, tables.leaves, at[tree]);
    }
}
