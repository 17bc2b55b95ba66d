// laneway for p4c-dpdk. This build runs inside the target.

#include <core.p4>
#include <dpdk/pna.p4>

#include "arch/dpdk.p4"

// The target drops a frame that ends inside a header, before any control runs.
#define PARSED_WHOLE(input) true

#include "pna_main.p4"
