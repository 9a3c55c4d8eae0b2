/* A service that keeps a weight resident and calls it: y = linear(x, weight).
 *
 *     tshard-example-linear model.safetensors wte.weight 'shard(0)' x.npy y.npy
 *
 * A real service binds its own memory with tshard_bind_data(), and reads with tshard_read(). */
#include <stdio.h>

#include <tshard.h>

/* Once: the agents read their own shards. A weight that an earlier run loaded is replaced. */
static tshard_status load_weight(tshard_client *client, const char *checkpoint, const char *name,
                                 const char *placement)
{
    tshard_load_options load = {.size = sizeof load,
                                .only = &name,
                                .only_count = 1,
                                .place_patterns = &name,
                                .placements = &placement,
                                .place_count = 1};
    return tshard_load(client, checkpoint, &load, NULL, NULL);
}

/* For each request: only x and y travel. A failure in any call shows in the last one. */
static tshard_status serve(tshard_program *linear, const char *x_path, const char *y_path)
{
    tshard_job *job;
    tshard_bind_file(linear, "x", x_path);
    tshard_submit(linear, NULL, &job);
    tshard_status status = tshard_read_to_file(job, 0, y_path, 60 * 1000);
    tshard_job_free(job);
    return status;
}

int main(int argc, char **argv)
{
    if (argc != 6) {
        fprintf(stderr, "usage: %s CHECKPOINT TENSOR PLACEMENT X.npy Y.npy\n", argv[0]);
        return 2;
    }
    tshard_client *client;
    tshard_connect(NULL, &client);
    tshard_status status = load_weight(client, argv[1], argv[2], argv[3]);
    if (status == TSHARD_OK) {
        tshard_program *linear;
        tshard_prepare(client, "return linear(x, w)", &linear);
        tshard_bind_tensor(linear, "w", argv[2]);
        status = serve(linear, argv[4], argv[5]);
    }
    if (status != TSHARD_OK)
        fprintf(stderr, "error: %s\n", tshard_message());
    tshard_close(client);
    return status != TSHARD_OK;
}
