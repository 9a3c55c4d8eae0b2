#include "daemon/server/writer.h"

static void write_records(uv_work_t *work)
{
    struct writer *writer = work->data;
    writer->written = store_write(writer->store, writer->records, writer->count, &writer->error);
}

static void report(uv_work_t *work, int status)
{
    (void)status;
    struct writer *writer = work->data;
    const struct error error = writer->error;
    writer->busy = false;
    writer->done(writer->loop, writer->written ? NULL : &error);
}

void writer_start(struct writer *writer, const struct record *records, size_t count)
{
    writer->busy = true;
    writer->records = records;
    writer->count = count;
    writer->work.data = writer;
    uv_queue_work(writer->loop, &writer->work, write_records, report);
}
