#include <string.h>

#include "dpdk_app/control/spdk/spdk.h"

void spdk_after_call(const char *method, const json_t *params)
{
    const char *name = json_string_value(json_object_get(params, "name"));
    bool lifts_policy =
        strcmp(method, "laneway_tenant_set_policy") == 0 && !json_object_get(params, "policy");
    if (strncmp(method, "laneway_tenant_", strlen("laneway_tenant_")) == 0 && !lifts_policy)
        implied_keep(name);
    if (strstr(method, "_remove_host") || strstr(method, "_allow_any_host") ||
        strstr(method, "_delete_subsystem"))
        implied_remove_spare();
    delays_create_awaiting();
}
