/* bench-onednn f32|bf16 REPEATS [ROWS DEPTH WIDTH PREFIX]...: bare oneDNN's seconds for one rank's
 * products x[ROWS,DEPTH] by W[WIDTH,DEPTH], with each weight packed beforehand in the layout that
 * oneDNN prefers. The files PREFIX.x and PREFIX.w give PREFIX.y, which is f32. The greeting names
 * oneDNN's kernel, or is "none" if it has none for the type on this processor. */
#include <dnnl.h>
#include <string.h>

#include "proto/base/arena.h"
#include "tests/bench/programs/side.h"

enum {
    X,
    W,
    Y,
    OPERANDS
};

struct product {
    dnnl_primitive_t primitive;
    dnnl_exec_arg_t arguments[OPERANDS];
    const char *kernel, *path;
    void *result;
    size_t result_bytes;
};

static struct arena arena;
static dnnl_engine_t engine;
static dnnl_stream_t stream;

#if DNNL_VERSION_MAJOR >= 3
typedef const_dnnl_memory_desc_t layout;

static layout make_layout(size_t rows, size_t columns, dnnl_data_type_t type, dnnl_format_tag_t tag)
{
    dnnl_memory_desc_t made;
    dnnl_dims_t extents = {(dnnl_dim_t)rows, (dnnl_dim_t)columns};
    REQUIRE(!dnnl_memory_desc_create_with_tag(&made, 2, extents, type, tag));
    return made;
}

static dnnl_status_t describe(dnnl_primitive_desc_t *description, layout x, layout w, layout y)
{
    return dnnl_matmul_primitive_desc_create(description, engine, x, w, NULL, y, NULL);
}
#else
typedef const dnnl_memory_desc_t *layout;

static layout make_layout(size_t rows, size_t columns, dnnl_data_type_t type, dnnl_format_tag_t tag)
{
    dnnl_memory_desc_t *made = ARENA_NEW(&arena, dnnl_memory_desc_t);
    dnnl_dims_t extents = {(dnnl_dim_t)rows, (dnnl_dim_t)columns};
    REQUIRE(!dnnl_memory_desc_init_by_tag(made, 2, extents, type, tag));
    return made;
}

static dnnl_status_t describe(dnnl_primitive_desc_t *description, layout x, layout w, layout y)
{
    dnnl_matmul_desc_t matmul;
    REQUIRE(!dnnl_matmul_desc_init(&matmul, x, w, NULL, y));
    return dnnl_primitive_desc_create(description, &matmul, NULL, engine, NULL);
}
#endif

/* The memory holds the file's contents if there is a path, and is untouched otherwise. */
static dnnl_memory_t make_memory(layout shape, const char *path)
{
    size_t bytes = dnnl_memory_desc_get_size(shape);
    dnnl_memory_t memory;
    REQUIRE(!dnnl_memory_create(&memory, shape, engine,
                                path ? side_read(path, bytes) : side_pages(bytes)));
    return memory;
}

static dnnl_memory_t pack(layout packed, layout plain, const char *path)
{
    dnnl_primitive_desc_t description;
    dnnl_primitive_t reorder;
    REQUIRE(!dnnl_reorder_primitive_desc_create(&description, plain, engine, packed, engine, NULL));
    REQUIRE(!dnnl_primitive_create(&reorder, description));
    dnnl_exec_arg_t arguments[] = {{DNNL_ARG_FROM, make_memory(plain, path)},
                                   {DNNL_ARG_TO, make_memory(packed, NULL)}};
    REQUIRE(!dnnl_primitive_execute(reorder, stream, 2, arguments) && !dnnl_stream_wait(stream));
    return arguments[1].memory;
}

static bool prepare(struct product *product, dnnl_data_type_t type, char **words)
{
    size_t rows = side_number(words[0]), depth = side_number(words[1]);
    size_t width = side_number(words[2]);
    layout x = make_layout(rows, depth, type, dnnl_ab);
    layout y = make_layout(rows, width, dnnl_f32, dnnl_ab);
    dnnl_primitive_desc_t description;
    if (describe(&description, x, make_layout(depth, width, type, dnnl_format_tag_any), y))
        return false;
    dnnl_memory_t weight =
        pack(dnnl_primitive_desc_query_md(description, dnnl_query_weights_md, 0),
             make_layout(depth, width, type, dnnl_ba), arena_format(&arena, "%s.w", words[3]));
    *product = (struct product){
        .arguments[X] = {DNNL_ARG_SRC, make_memory(x, arena_format(&arena, "%s.x", words[3]))},
        .arguments[W] = {DNNL_ARG_WEIGHTS, weight},
        .arguments[Y] = {DNNL_ARG_DST, make_memory(y, NULL)},
        .path = arena_format(&arena, "%s.y", words[3]),
        .result_bytes = dnnl_memory_desc_get_size(y),
    };
    REQUIRE(!dnnl_memory_get_data_handle(product->arguments[Y].memory, &product->result));
    REQUIRE(!dnnl_primitive_desc_query(description, dnnl_query_impl_info_str, 0, &product->kernel));
    REQUIRE(!dnnl_primitive_create(&product->primitive, description));
    return true;
}

int main(int argc, char **argv)
{
    REQUIRE(argc > 3 && argc % 4 == 3);
    dnnl_data_type_t type = strcmp(argv[1], "bf16") == 0 ? dnnl_bf16 : dnnl_f32;
    size_t repeats = side_number(argv[2]), count = (size_t)argc / 4;
    REQUIRE(!dnnl_engine_create(&engine, dnnl_cpu, 0));
    REQUIRE(!dnnl_stream_create(&stream, engine, dnnl_stream_default_flags));
    struct product *products = ARENA_ARRAY(&arena, struct product, count);
    for (size_t i = 0; i < count; i++) {
        if (!prepare(&products[i], type, argv + 3 + 4 * i)) {
            side_greet("none");
            return 0;
        }
    }
    side_greet(products->kernel);
    while (side_request()) {
        double start = side_seconds();
        for (size_t i = 0; i < repeats * count; i++) {
            const struct product *product = &products[i % count];
            REQUIRE(
                !dnnl_primitive_execute(product->primitive, stream, OPERANDS, product->arguments));
        }
        REQUIRE(!dnnl_stream_wait(stream));
        side_answer((side_seconds() - start) / (double)repeats);
    }
    for (size_t i = 0; i < count; i++)
        side_write(products[i].path, products[i].result, products[i].result_bytes);
    return 0;
}
