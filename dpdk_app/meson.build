lower_spec = files('pipeline/lower_spec.py')
lowered_program = custom_target(
  input: [lower_spec, '../p4/generated/laneway.spec'],
  output: 'laneway_p4.c',
  depend_files: 'pipeline/spec_file.py',
  command: [python, '-B', '@INPUT@', '@OUTPUT@'],
)

# The kernel's headers lie under the machine's name, which a BPF target does not look in.
own_compiler = meson.get_compiler('c', native: true)
multiarch = run_command(own_compiler.cmd_array(), '-print-multiarch', check: true)
policy_filter = custom_target(
  input: 'local/policy.bpf.c',
  output: 'policy.bpf.o',
  depfile: 'policy.bpf.d',
  command: [
    find_program('clang'),
    ['-target', 'bpf', '-mcpu=v3', '-O2', '-g', '-Wall', '-ffreestanding'],
    ['-I@SOURCE_ROOT@', '-idirafter', '/usr/include' / multiarch.stdout().strip()],
    ['-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
  ],
)
policy_filter_source = custom_target(
  input: policy_filter,
  output: 'policy_filter.inc',
  command: [python, '-c', 'import sys; print(*sys.stdin.buffer.read(), sep=",")'],
  feed: true,
  capture: true,
)

dpdk = dependency('libdpdk', version: '>=22.11', include_type: 'system')
target_dependencies = [common, dpdk, jansson, threads, uuid, dependency('liburing'), dependency('libbpf')]

# A .spec declares fields and labels that it may never use.
pipeline_library = static_library(
  'pipeline',
  lowered_program,
  'pipeline/pipeline.c',
  c_args: ['-Wno-unused', '-Wno-unused-parameter'],
  dependencies: [common, dpdk],
)

# Ports, and TCP on them, which `laneway perf --port` uses too. Checksums need -O3's vectors.
port_network = declare_dependency(
  dependencies: [dpdk, threads, dependency('libbpf')],
  link_args: ['-Wl,--export-dynamic-symbol=setsockopt,--export-dynamic-symbol=rte_intr_callback_unregister'],
  link_with: static_library(
    'port_network',
    'core/eal.c',
    'net/driver_fixes.c',
    'net/frame_pool.c',
    'net/port_drivers.c',
    'net/raw_port.c',
    'tcp/endpoint.c',
    'tcp/flow.c',
    'tcp/frame.c',
    'tcp/smoltcp.c',
    'tcp/stack_receive.c',
    'tcp/stack_send.c',
    dependencies: [common, dpdk],
    override_options: 'optimization=3',
  ),
)

# All but main, so that the simulation can link it.
target = declare_dependency(
  dependencies: [target_dependencies, port_network],
  link_with: [
    static_library(
      'target',
      policy_filter_source,
      files(
        'auth/challenger.c',
        'auth/handshakes.c',
        'auth/keyring.c',
        'backend/backend_core.c',
        'backend/copy.c',
        'backend/delay.c',
        'backend/delayed.c',
        'backend/device.c',
        'backend/file.c',
        'backend/file_io.c',
        'backend/held_sockets.c',
        'backend/null.c',
        'backend/plugin.c',
        'backend/ram.c',
        'backend/range_lock.c',
        'backend/uring.c',
        'backend/volume.c',
        'backend/workers.c',
        'control/identifiers.c',
        'control/removal.c',
        'control/retirement.c',
        'control/rpc.c',
        'control/rpc_access.c',
        'control/rpc_bdev.c',
        'control/rpc_framework.c',
        'control/rpc_keys.c',
        'control/rpc_local.c',
        'control/rpc_metrics.c',
        'control/rpc_nvmf.c',
        'control/rpc_pipeline.c',
        'control/rpc_plugin.c',
        'control/rpc_policy.c',
        'control/rpc_port.c',
        'control/rpc_qos.c',
        'control/rpc_saving.c',
        'control/rpc_server.c',
        'control/rpc_stats.c',
        'control/rpc_status.c',
        'control/rpc_tenant.c',
        'control/rpc_tuning.c',
        'control/rpc_volume.c',
        'control/spdk_params.c',
        'control/tables.c',
        'core/core.c',
        'core/descriptors.c',
        'core/log.c',
        'core/stopping.c',
        'core/target.c',
        'local/client.c',
        'local/grant.c',
        'local/policy.c',
        'local/rings.c',
        'local/vm.c',
        'net/connection.c',
        'net/connection_pace.c',
        'net/connection_receive.c',
        'net/connection_send.c',
        'net/connection_steer.c',
        'net/connection_tls.c',
        'net/listener.c',
        'net/port_stream.c',
        'net/ports.c',
        'net/socket_stream.c',
        'nvme/admin.c',
        'nvme/authentication.c',
        'nvme/commands.c',
        'nvme/controller.c',
        'nvme/fabrics.c',
        'nvme/features.c',
        'nvme/identify.c',
        'nvme/io_command.c',
        'nvme/log_pages.c',
        'nvme/refusals.c',
        'nvme/room.c',
        'nvme/standby.c',
        'nvme/subsystem.c',
        'pipeline/engine.c',
        'pipeline/outside_stage.c',
        'pipeline/pdu_stage.c',
        'sched/budget.c',
        'sched/buffer_pool.c',
        'sched/device_depth.c',
        'sched/device_queue.c',
        'sched/dispatch.c',
        'sched/scheduler.c',
        'sched/tenant.c',
        'sched/throttle.c',
      ),
      dependencies: target_dependencies,
    ),
    pipeline_library,
  ],
)

executable(
  'laneway-target',
  'main.c',
  dependencies: target,
  link_args: '-Wl,--dynamic-list=' + meson.current_source_dir() / 'backend/plugin.symbols',
  link_depends: 'backend/plugin.symbols',
  install: true,
  install_dir: program_dir,
)
executable('stage-costs', 'pipeline/stage_costs.c', dependencies: target)

subdir('backend/rbd')
subdir('backend/spdk')
