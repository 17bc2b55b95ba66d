/* erlang LOAD...: prints the number of workers for each. */
#include <stdlib.h>

#include "dpdk_app/backend/workers.h"

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        printf("%u\n", erlang_servers(strtod(argv[i], NULL)));
    return 0;
}
