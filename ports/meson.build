dpdk = dependency('libdpdk', version: '>=22.11', include_type: 'system')

# Ports, and TCP on them, which `laneway perf --port` uses too. Checksums need -O3's vectors.
port_network = declare_dependency(
  dependencies: [dpdk, threads, dependency('libbpf')],
  link_args: ['-Wl,--export-dynamic-symbol=setsockopt,--export-dynamic-symbol=rte_intr_callback_unregister'],
  link_with: static_library(
    'port_network',
    'eal.c',
    'driver_fixes.c',
    'frame_pool.c',
    'port_drivers.c',
    'raw_port.c',
    'tcp/endpoint.c',
    'tcp/flow.c',
    'tcp/flow_timers.c',
    'tcp/frame.c',
    'tcp/smoltcp.c',
    'tcp/stack_receive.c',
    'tcp/stack_send.c',
    dependencies: [common, dpdk],
    override_options: 'optimization=3',
  ),
)
