/* bench-jobs ENDPOINT COUNT: tshard's seconds for a prepared job that does nothing but reach every
 * rank. A request is how many to keep in flight. */
#include <err.h>
#include <tshard.h>

#include "tests/bench/programs/side.h"

static void check(tshard_status status)
{
    if (status != TSHARD_OK)
        errx(1, "%s", tshard_message());
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 3);
    size_t count = side_number(argv[2]);
    tshard_connect_options options = {.size = sizeof options, .endpoint = argv[1]};
    tshard_client *client;
    tshard_program *program;
    check(tshard_connect(&options, &client));
    check(tshard_prepare(client, "barrier()", &program));
    side_greet("ready");
    for (const char *request; (request = side_request());) {
        size_t window = side_number(request), sent = 0;
        double start = side_seconds();
        for (size_t ended = 0; ended < count; ended++) {
            tshard_job *job;
            for (; sent < count && sent - ended < window; sent++)
                check(tshard_submit(program, NULL, &job));
            check(tshard_wait_any(client, TSHARD_FOREVER, &job));
            check(tshard_wait(job, 0));
            tshard_job_free(job);
        }
        side_answer((side_seconds() - start) / (double)count);
    }
    tshard_close(client);
    return 0;
}
