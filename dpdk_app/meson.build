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
  input: 'transport/shm/policy.bpf.c',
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

target_dependencies = [common, dpdk, jansson, threads, uuid, dependency('liburing'), dependency('libbpf')]

# A .spec declares fields and labels that it may never use.
pipeline_library = static_library(
  'pipeline',
  lowered_program,
  'pipeline/pipeline.c',
  c_args: ['-Wno-unused', '-Wno-unused-parameter'],
  dependencies: [common, dpdk],
)

# All but main, so that the simulation can link it.
target = declare_dependency(
  dependencies: [target_dependencies, port_network],
  link_with: [
    static_library(
      'target',
      policy_filter_source,
      files(
        'nvme/auth/challenger.c',
        'nvme/auth/handshakes.c',
        'nvme/auth/keyring.c',
        'backend/backend_core.c',
        'backend/copy.c',
        'backend/delay.c',
        'backend/added_latency.c',
        'backend/device.c',
        'backend/file/open.c',
        'backend/file/io.c',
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
        'control/spdk/rpc_access.c',
        'control/spdk/rpc_bdev.c',
        'control/spdk/rpc_framework.c',
        'control/spdk/rpc_keys.c',
        'control/rpc_local.c',
        'control/rpc_metrics.c',
        'control/spdk/rpc_nvmf.c',
        'control/rpc_pipeline.c',
        'control/rpc_plugin.c',
        'control/rpc_policy.c',
        'control/rpc_port.c',
        'control/spdk/rpc_qos.c',
        'control/spdk/rpc_saving.c',
        'control/rpc_server.c',
        'control/spdk/rpc_stats.c',
        'control/rpc_status.c',
        'control/rpc_tenant.c',
        'control/rpc_tuning.c',
        'control/rpc_volume.c',
        'control/spdk/params.c',
        'control/tables.c',
        'runtime/core.c',
        'runtime/descriptors.c',
        'runtime/log.c',
        'app/stopping.c',
        'app/target.c',
        'transport/shm/client.c',
        'transport/shm/grant.c',
        'transport/shm/policy.c',
        'transport/shm/rings.c',
        'transport/shm/vm.c',
        'transport/tcp/connection.c',
        'transport/tcp/connection_pace.c',
        'transport/tcp/connection_receive.c',
        'transport/tcp/connection_send.c',
        'transport/tcp/connection_steer.c',
        'transport/tcp/connection_tls.c',
        'transport/tcp/listener.c',
        'transport/tcp/port_stream.c',
        'transport/tcp/ports.c',
        'transport/tcp/socket_stream.c',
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
        'nvme/connection_quota.c',
        'nvme/readiness.c',
        'nvme/subsystem.c',
        'pipeline/engine.c',
        'pipeline/outside_stage.c',
        'pipeline/pdu_stage.c',
        'sched/budget.c',
        'io/buffer_pool.c',
        'sched/device_depth.c',
        'sched/device_queue.c',
        'io/dispatch.c',
        'sched/scheduler.c',
        'io/tenant.c',
        'io/throttle.c',
      ),
      dependencies: target_dependencies,
    ),
    pipeline_library,
  ],
)

executable(
  'laneway-target',
  'app/main.c',
  dependencies: target,
  link_args: '-Wl,--dynamic-list=' + meson.current_source_dir() / 'backend/plugin.symbols',
  link_depends: 'backend/plugin.symbols',
  install: true,
  install_dir: program_dir,
)
executable('stage-costs', 'pipeline/stage_costs.c', dependencies: target)

subdir('backend/rbd')
subdir('backend/spdk')
