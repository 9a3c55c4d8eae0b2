/* A walk cuts strided views into tiles that fit the first cache. The tile functions present a tile
 * as a dense run of whatever type a loop wants, and copy it only if it is not such a run
 * already. */
#ifndef AGENT_CPU_DEVICE_WALK_H
#define AGENT_CPU_DEVICE_WALK_H

#include "agent/cpu/device/device.h"
#include "agent/cpu/loops/loops.h"

enum {
    TILE_ELEMENTS = 2048,
    MAX_WALKED = 3,
    /* A tile that is read by columns and written by rows is this wide, so that it takes whole cache
     * lines both ways. */
    TURNED_COLUMNS = 64,
    SHORT_ROW = 8,
};

/* Memory for a tile of any type. */
struct tile_room {
    _Alignas(64) char bytes[TILE_ELEMENTS * 8];
};

/* A walk calls `visit` with one tile of each of its `count` operands. The first is the target. */
struct walk {
    const struct device *device;
    int count;
    void (*visit)(const struct walk *walk, const struct matrix *tiles);
    const void *context;
    /* Set this if `visit` needs no tile_room for rows that are runs. Such tiles may then be far
     * larger. */
    bool long_runs;
};

/* These fail only after an abort. An operand with no buffer gives tiles that have only offsets. */
bool walk_operands(const struct walk *walk, const struct operand *operands, struct error *error);
bool walk_matrices(const struct walk *walk, const struct matrix *matrices, struct error *error);

void views_swap_dims(struct view *views, int count, int a, int b);
/* If a view is dense in some other dim than the last, this moves that dim next to the last in all
 * the views. */
void views_pair_dense_dims(struct view *views, int count);

/* Returns the tile's elements as a dense run of `dtype`, which is in the tile itself or in
 * `room`. */
const void *tile_load(const struct device *device, const struct matrix *tile, enum dtype dtype,
                      void *room);
/* Returns the place in which to compute the tile's elements as `dtype`, which is the tile itself or
 * `room`. The caller then passes it to tile_store(). */
void *tile_place(const struct matrix *tile, enum dtype dtype, void *room);
void tile_store(const struct device *device, const struct matrix *tile, enum dtype dtype,
                const void *elements);

static inline int64_t tile_elements(const struct matrix *tile)
{
    return tile->rows * tile->columns;
}

/* The type in which arithmetic on `dtype` is done. */
static inline enum dtype working_type(enum dtype dtype)
{
    return dtype == DTYPE_BF16 || dtype == DTYPE_F16 ? DTYPE_F32 : dtype;
}

#endif
