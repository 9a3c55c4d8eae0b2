#include "daemon/cluster/kinds/kinds.h"

#include <string.h>

#include "daemon/cluster/kinds/load_job.h"
#include "daemon/cluster/kinds/node_job.h"
#include "daemon/cluster/kinds/program_job.h"
#include "daemon/cluster/kinds/rebuild_job.h"
#include "daemon/cluster/kinds/save_job.h"
#include "daemon/cluster/kinds/simple_jobs.h"

static const struct job_kind *const kinds[] = {[WIRE__START__KIND_PROGRAM] = &program_kind,
                                               [WIRE__START__KIND_EXPLAIN] = &explain_kind,
                                               [WIRE__START__KIND_GET] = &get_kind,
                                               [WIRE__START__KIND_REMOVE] = &delete_kind,
                                               [WIRE__START__KIND_LOAD] = &load_kind,
                                               [WIRE__START__KIND_SAVE] = &save_kind,
                                               [WIRE__START__KIND_CHECKUP] = &checkup_kind,
                                               [WIRE__START__KIND_DRAIN] = &drain_kind,
                                               [WIRE__START__KIND_UNDRAIN] = &undrain_kind,
                                               [WIRE__START__KIND_REMOVE_NODE] = &remove_node_kind};

const struct job_kind *kind_of_request(const Wire__Start *request)
{
    if (request->again && request->kind_case == WIRE__START__KIND__NOT_SET)
        return &inquiry_kind;
    return request->kind_case < COUNT_OF(kinds) ? kinds[request->kind_case] : NULL;
}

const struct job_kind *kind_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (kinds[i] && strcmp(kinds[i]->name, name) == 0)
            return kinds[i];
    return strcmp(name, rebuild_kind.name) == 0 ? &rebuild_kind : NULL;
}
