/* The public calls that make a client, and that destroy it with all that it owns. */
#include <stdlib.h>

#include "client/library/client.h"
#include "client/library/data_link.h"

tshard_status tshard_connect(const tshard_connect_options *options, tshard_client **client)
{
    struct error error;
    tshard_connect_options known;
    if (!call_require(client, "the place for the client", &error))
        return call_end(false, &error);
    *client = NULL;
    if (!call_options(&known, sizeof known, options, &error))
        return call_end(false, &error);
    tshard_client *made = heap_allocate(1, sizeof *made);
    made->sleeper = sleeper_create(known.progress, known.context);
    made->jobs = (struct jobs){made, &made->connection};
    if (!connection_create(&made->connection, &known, &error) || !client_connect(made, &error)) {
        tshard_close(made);
        return call_end(false, &error);
    }
    *client = made;
    return client_leave(made, true, NULL);
}

void tshard_close(tshard_client *client)
{
    if (!client)
        return;
    while (client->programs)
        tshard_program_free(client->programs);
    jobs_destroy(&client->jobs);
    data_links_close(&client->data_links);
    connection_destroy(&client->connection);
    free(client);
}

int tshard_descriptor(const tshard_client *client)
{
    return client ? client->connection.descriptor : -1;
}
