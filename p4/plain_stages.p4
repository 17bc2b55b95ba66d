// The stages, on a target that has plain registers and arithmetic.

#define MAX_QUEUES 16384
#define BEFORE_ETHERNET()
#define SEND_PARAMETERS
#define BY_ANY_MEANS
#define LITTLE_ENDIAN(half) ((bit<32>)half << 24) | ((bit<32>)(half & 0xFF00) << 8)

typedef bit<16> port_number_t;
typedef bit<32> window_t;

#include "headers.p4"
#include "arch/plain_bitmaps.p4"
#include "arch/plain_checksum.p4"
#include "stages.p4"
