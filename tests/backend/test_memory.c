#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "tests/backend/cases.h"
#include "tests/backend/tensor.h"

/* This size is more than a back end's pinned memory for copies, and is not a round number. */
enum {
    LARGE_BYTES = (17 << 20) + 12345
};

static unsigned char pattern(int64_t position, uint64_t salt)
{
    return (unsigned char)(((uint64_t)position + salt) * 0x9e3779b97f4a7c15 >> 56);
}

/* Writes a pattern, and overwrites the host's copy as soon as the call returns. */
static void write_pattern(enum lane lane, struct buffer *buffer, int64_t offset, int64_t bytes,
                          uint64_t salt)
{
    struct error error;
    unsigned char *host = host_allocate(bytes);
    for (int64_t i = 0; i < bytes; i++)
        host[i] = pattern(offset + i, salt);
    require(backend->write(device, lane, buffer, offset, host, bytes, &error), "%s", error.message);
    explicit_bzero(host, (size_t)bytes);
    free(host);
}

static void expect_pattern(enum lane lane, const struct buffer *buffer, int64_t offset,
                           int64_t bytes, uint64_t salt)
{
    struct error error;
    unsigned char *host = host_allocate(bytes + 1);
    require(backend->read(device, lane, buffer, offset, host, bytes, &error), "%s", error.message);
    for (int64_t i = 0; i < bytes; i++)
        require(host[i] == pattern(offset + i, salt), "byte %lld is wrong", (long long)offset + i);
    require(host[bytes] == 0, "read() wrote past the end of the host memory");
    free(host);
}

static struct buffer *allocate(int64_t bytes)
{
    struct buffer *buffer = backend->allocate(device, bytes, &failure);
    require_success(buffer);
    require((uintptr_t)buffer->data % 256 == 0, "a buffer is not aligned");
    require(buffer->bytes >= bytes, "a buffer is too small");
    return buffer;
}

START_TEST(the_device_describes_itself)
{
    ck_assert_int_gt(facts.memory_bytes, 0);
    ck_assert_int_ge(facts.communicator_bytes, 0);
    ck_assert_str_ne(facts.libraries, "");
}
END_TEST

START_TEST(bytes_written_on_either_lane_are_read_on_either)
{
    enum lane writer = _i % 2 ? LANE_DATA_SERVER : LANE_EXECUTOR;
    enum lane reader = _i / 2 ? LANE_DATA_SERVER : LANE_EXECUTOR;
    static const int64_t sizes[] = {1, 255, 70001, LARGE_BYTES};
    for (int i = 0; i < COUNT(sizes); i++) {
        int64_t bytes = sizes[i], before = 301, after = 77;
        harness_describe("%lld bytes, lane %d to lane %d", (long long)bytes, writer, reader);
        struct buffer *buffer = allocate(before + bytes + after);
        write_pattern(writer, buffer, 0, before, 1);
        write_pattern(writer, buffer, before + bytes, after, 2);
        write_pattern(writer, buffer, before, bytes, 3 + _i);
        if (writer == LANE_EXECUTOR && reader == LANE_DATA_SERVER)
            require_success(backend->finish(device, &failure));
        expect_pattern(reader, buffer, before, bytes, 3 + _i);
        expect_pattern(reader, buffer, 0, before, 1);
        expect_pattern(reader, buffer, before + bytes, after, 2);
        backend->release(device, buffer);
    }
}
END_TEST

static void *use_transfer_lane(void *buffer)
{
    write_pattern(LANE_DATA_SERVER, buffer, 0, LARGE_BYTES, 5);
    expect_pattern(LANE_DATA_SERVER, buffer, 0, LARGE_BYTES, 5);
    backend->release(device, buffer);
    return NULL;
}

START_TEST(the_lanes_work_at_once)
{
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, use_transfer_lane, allocate(LARGE_BYTES)), 0);
    for (int round = 0; round < 16; round++) {
        struct buffer *buffer = allocate(1 << 20);
        write_pattern(LANE_EXECUTOR, buffer, 0, 1 << 20, round);
        expect_pattern(LANE_EXECUTOR, buffer, 0, 1 << 20, round);
        backend->release(device, buffer);
    }
    pthread_join(thread, NULL);
}
END_TEST

START_TEST(the_transfer_lane_ignores_an_abort)
{
    struct buffer *buffer = allocate(LARGE_BYTES);
    abort_raise();
    use_transfer_lane(buffer);
    abort_lower();
}
END_TEST

START_TEST(live_buffers_survive_reuse_and_trimming)
{
    struct buffer *buffers[12] = {0};
    int64_t sizes[COUNT(buffers)];
    random_seed(1);
    for (int round = 0; round < 150; round++) {
        int slot = round < COUNT(buffers) ? round : (int)random_between(0, COUNT(buffers) - 1);
        if (buffers[slot]) {
            expect_pattern(LANE_EXECUTOR, buffers[slot], 0, sizes[slot], slot);
            backend->release(device, buffers[slot]);
        }
        if (round % 40 == 39)
            backend->trim(device);
        sizes[slot] = random_between(1, 1 << random_between(4, 22));
        buffers[slot] = allocate(sizes[slot]);
        write_pattern(LANE_EXECUTOR, buffers[slot], 0, sizes[slot], slot);
    }
    for (int slot = 0; slot < COUNT(buffers); slot++) {
        expect_pattern(LANE_EXECUTOR, buffers[slot], 0, sizes[slot], slot);
        backend->release(device, buffers[slot]);
    }
}
END_TEST

START_TEST(work_outlives_the_release_of_its_source)
{
    enum {
        BYTES = 100000
    };
    struct operand source = {allocate(BYTES), view_flat(DTYPE_U8, 0, BYTES)};
    struct operand target = {allocate(BYTES), source.view};
    write_pattern(LANE_EXECUTOR, source.buffer, 0, BYTES, 1);
    require_success(PERFORM(COPY, .copy = &(struct copy){target, source}));
    backend->release(device, source.buffer);
    struct buffer *successor = allocate(BYTES);
    write_pattern(LANE_EXECUTOR, successor, 0, BYTES, 2);
    expect_pattern(LANE_EXECUTOR, target.buffer, 0, BYTES, 1);
    backend->release(device, successor);
    backend->release(device, target.buffer);
}
END_TEST

START_TEST(too_much_memory_is_refused_and_the_device_goes_on)
{
    ck_assert_ptr_null(backend->allocate(device, MAX_TENSOR_BYTES, &failure));
    ck_assert_int_eq(failure.code, ERROR_MEMORY);
    require_success(backend->recover(device, &failure));
    struct tensor tensor = tensor_random(view_flat(DTYPE_F32, 0, 1000), number_random);
    tensor_destroy(&tensor);
}
END_TEST

void memory_tests(TCase *tests)
{
    tcase_add_test(tests, the_device_describes_itself);
    tcase_add_loop_test(tests, bytes_written_on_either_lane_are_read_on_either, 0, 4);
    tcase_add_test(tests, the_lanes_work_at_once);
    tcase_add_test(tests, the_transfer_lane_ignores_an_abort);
    tcase_add_test(tests, live_buffers_survive_reuse_and_trimming);
    tcase_add_test(tests, work_outlives_the_release_of_its_source);
    tcase_add_test(tests, too_much_memory_is_refused_and_the_device_goes_on);
}
