/* mpirun bench-mpi COLLECTIVE BYTES REPEATS PREFIX: the slowest rank's seconds for one collective
 * of f32. BYTES is the larger of a rank's input and output, which are the files PREFIX.in.RANK and
 * PREFIX.out.RANK. */
#include <mpi.h>
#include <semaphore.h>
#include <string.h>

#include "proto/base/arena.h"
#include "tests/bench/programs/side.h"

static void all_reduce(const void *input, void *output, int count)
{
    MPI_Allreduce(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static void all_gather(const void *input, void *output, int count)
{
    MPI_Allgather(input, count / RANKS, MPI_FLOAT, output, count / RANKS, MPI_FLOAT,
                  MPI_COMM_WORLD);
}

static void reduce_scatter(const void *input, void *output, int count)
{
    MPI_Reduce_scatter_block(input, output, count / RANKS, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static void all_to_all(const void *input, void *output, int count)
{
    MPI_Alltoall(input, count / RANKS, MPI_FLOAT, output, count / RANKS, MPI_FLOAT, MPI_COMM_WORLD);
}

static const struct collective {
    const char *name;
    void (*run)(const void *input, void *output, int count);
    int input_divisor, output_divisor;
} collectives[] = {
    {"all_reduce", all_reduce, 1, 1},
    {"all_gather", all_gather, RANKS, 1},
    {"reduce_scatter", reduce_scatter, 1, RANKS},
    {"all_to_all", all_to_all, 1, 1},
};

static const struct collective *find_collective(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(collectives); i++)
        if (strcmp(collectives[i].name, name) == 0)
            return &collectives[i];
    side_fail("the name of a collective");
}

/* Only rank 0 has the input. A rank that waited for it in MPI would spin, and take a core from the
 * side whose turn it is. */
static sem_t *share_semaphore(int rank, MPI_Win *window)
{
    sem_t *semaphore;
    MPI_Aint bytes;
    int unit;
    MPI_Win_allocate_shared(sizeof(sem_t), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &semaphore, window);
    MPI_Win_shared_query(*window, 0, &bytes, &unit, &semaphore);
    REQUIRE(rank > 0 || sem_init(semaphore, 1, 0) == 0);
    MPI_Barrier(MPI_COMM_WORLD);
    return semaphore;
}

static bool await_request(int rank, sem_t *semaphore)
{
    int more = rank == 0 ? side_request() != NULL : sem_wait(semaphore);
    for (int other = 1; rank == 0 && other < RANKS; other++)
        sem_post(semaphore);
    MPI_Bcast(&more, 1, MPI_INT, 0, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    return more;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    REQUIRE(argc == 5);
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const struct collective *collective = find_collective(argv[1]);
    size_t bytes = side_number(argv[2]), repeats = side_number(argv[3]);
    struct arena arena = {0};
    void *input = side_read(arena_format(&arena, "%s.in.%d", argv[4], rank),
                            bytes / collective->input_divisor);
    void *output = side_pages(bytes);
    MPI_Win window;
    sem_t *semaphore = share_semaphore(rank, &window);
    if (rank == 0)
        side_greet("ready");
    while (await_request(rank, semaphore)) {
        double start = side_seconds(), slowest;
        for (size_t i = 0; i < repeats; i++)
            collective->run(input, output, (int)(bytes / sizeof(float)));
        double seconds = (side_seconds() - start) / (double)repeats;
        MPI_Reduce(&seconds, &slowest, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
        if (rank == 0)
            side_answer(slowest);
    }
    side_write(arena_format(&arena, "%s.out.%d", argv[4], rank), output,
               bytes / collective->output_divisor);
    arena_free(&arena);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
