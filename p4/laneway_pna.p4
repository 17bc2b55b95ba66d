// laneway for the standard Portable NIC Architecture, as NIC vendors' compilers take it.

#include <core.p4>
#include <pna.p4>

#include "arch/pna.p4"

#define PARSED_WHOLE(input) (input.parser_error == error.NoError)

#include "pna_main.p4"
