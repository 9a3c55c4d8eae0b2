#include "daemon/cluster/kinds/kinds.h"

#include <string.h>

#include "daemon/cluster/kinds/load_job.h"
#include "daemon/cluster/kinds/node_job.h"
#include "daemon/cluster/kinds/program_job.h"
#include "daemon/cluster/kinds/rebuild_job.h"
#include "daemon/cluster/kinds/save_job.h"
#include "daemon/cluster/kinds/simple_jobs.h"

static const struct job_kind *const kinds[] = {[WIRE__START__WORK_PROGRAM] = &program_kind,
                                               [WIRE__START__WORK_EXPLAIN] = &explain_kind,
                                               [WIRE__START__WORK_GET] = &get_kind,
                                               [WIRE__START__WORK_REMOVE] = &delete_kind,
                                               [WIRE__START__WORK_LOAD] = &load_kind,
                                               [WIRE__START__WORK_SAVE] = &save_kind,
                                               [WIRE__START__WORK_CHECKUP] = &checkup_kind,
                                               [WIRE__START__WORK_DRAIN] = &drain_kind,
                                               [WIRE__START__WORK_UNDRAIN] = &undrain_kind,
                                               [WIRE__START__WORK_REMOVE_NODE] = &remove_node_kind};

const struct job_kind *kind_of_request(const Wire__Start *request)
{
    if (request->again && request->work_case == WIRE__START__WORK__NOT_SET)
        return &inquiry_kind;
    return request->work_case < COUNT_OF(kinds) ? kinds[request->work_case] : NULL;
}

const struct job_kind *kind_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (kinds[i] && strcmp(kinds[i]->name, name) == 0)
            return kinds[i];
    return strcmp(name, rebuild_kind.name) == 0 ? &rebuild_kind : NULL;
}
