/* Cuts strided views into tiles that fit the first cache, and presents a tile as a dense run of
 * whatever type a loop wants. A tile that already is one is used where it lies. */
#ifndef AGENT_CPU_DEVICE_WALK_H
#define AGENT_CPU_DEVICE_WALK_H

#include "agent/cpu/device/device.h"
#include "agent/cpu/loops/loops.h"

enum {
    TILE_ELEMENTS = 2048,
    MAX_WALKED = 3,
    /* A tile that is read across and written along takes whole cache lines both ways. */
    TURNED_COLUMNS = 64,
    SHORT_ROW = 8,
};

/* Room for a tile of any type. */
struct block {
    _Alignas(64) char bytes[TILE_ELEMENTS * 8];
};

/* `visit` gets one tile of each operand, the first of which is the target. */
struct walk {
    const struct device *device;
    int count;
    void (*visit)(const struct walk *walk, const struct matrix *tiles);
    const void *context;
    /* For a visit that stages nothing: where all rows are runs, tiles may be far larger. */
    bool long_runs;
};

/* Both fail only when aborted. An operand with no buffer gives tiles that only have offsets. */
bool walk_operands(const struct walk *walk, const struct operand *operands, struct error *error);
bool walk_matrices(const struct walk *walk, const struct matrix *matrices, struct error *error);

void views_swap_dims(struct view *views, int count, int a, int b);
/* If a view is dense in some other dim than the last, moves that dim next to the last. */
void views_pair_dense_dims(struct view *views, int count);

/* The tile's elements as `dtype`: in the tile itself, or in `room`. */
const void *tile_load(const struct device *device, const struct matrix *tile, enum dtype dtype,
                      void *room);
/* Where to compute the tile's elements as `dtype`, before giving them to tile_store(). */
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
