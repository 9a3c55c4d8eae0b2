#include "daemon/cluster/journal/journal.h"

#include <stdlib.h>
#include <utlist.h>

#include "proto/base/log.h"

uint64_t journal_note_edit(struct journal *journal)
{
    /* The lazy write is a second attempt, should the first one fail. */
    journal->history = JOURNALING_DUE;
    return ++journal->edits;
}

struct journal_mark journal_hurry(struct journal *journal)
{
    journal->is_hurried = true;
    return (struct journal_mark){journal->edits, journal->failed_writes};
}

bool journal_has_passed(struct journal *journal, struct journal_mark mark)
{
    bool has_passed =
        journal->edits_saved >= mark.edits || journal->failed_writes > mark.failed_writes;
    journal->is_awaited |= !has_passed;
    return has_passed;
}

void journal_forget_job(struct journal *journal, uint64_t id)
{
    struct forgotten_job *forgotten = heap_allocate(1, sizeof *forgotten);
    forgotten->id = id;
    DL_APPEND(journal->forgotten, forgotten);
    journal->history = JOURNALING_DUE;
}

void journal_add(struct journal *journal, const char *key, const ProtobufCMessage *message)
{
    struct arena *arena = &journal->arena;
    *ARENA_APPEND(arena, journal->records, journal->record_count) = (struct record){
        arena_string(arena, key), message ? wire_pack(arena, message) : (ProtobufCBinaryData){0}};
}

void journaling_conclude(enum journaling *journaling, const struct error *error)
{
    if (*journaling == JOURNALING_NOW)
        *journaling = error ? JOURNALING_DUE : JOURNALING_NONE;
}

static void drop_forgotten(struct journal *journal, bool all)
{
    while (journal->forgotten && (all || journal->forgotten->in_write)) {
        struct forgotten_job *job = journal->forgotten;
        DL_DELETE(journal->forgotten, job);
        free(job);
    }
}

void journal_end_write(struct journal *journal, int64_t now, const struct error *error)
{
    journal->writing = false;
    arena_free(&journal->arena);
    journal->records = NULL;
    journal->record_count = 0;
    if (error && !journal->failing) {
        journal->failure = *error;
        journal->failing_since = now;
        log_event(LOG_ERR, "%s; nothing can be stored or deleted until that is mended",
                  error->message);
    }
    if (!error && journal->failing)
        log_event(LOG_INFO, "the daemon's state can be written again");
    if (journal->failing) {
        journal->history = JOURNALING_DUE;
        journal->urgent |= !error;
    } else if (!error) {
        journal->edits_saved = journal->edits_in_write;
    }
    journal->failing = error != NULL;
    journal->failed_writes += journal->failing;
    if (journal->has_history)
        journaling_conclude(&journal->history, error);
    if (journal->has_history && !error)
        drop_forgotten(journal, false);
    journaling_conclude(&journal->members, error);
}

void journal_destroy(struct journal *journal)
{
    drop_forgotten(journal, true);
    arena_free(&journal->arena);
}
