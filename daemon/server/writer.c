#include "daemon/server/writer.h"

static void write_records(uv_work_t *request)
{
    struct writer *writer = request->data;
    writer->written = store_write(writer->store, writer->records, writer->count, &writer->error);
}

static void report(uv_work_t *request, int status)
{
    (void)status;
    struct writer *writer = request->data;
    const struct error error = writer->error;
    writer->busy = false;
    writer->done(writer->loop, writer->written ? NULL : &error);
}

void writer_start(struct writer *writer, const struct record *records, size_t count)
{
    writer->busy = true;
    writer->records = records;
    writer->count = count;
    writer->request.data = writer;
    uv_queue_work(writer->loop, &writer->request, write_records, report);
}
