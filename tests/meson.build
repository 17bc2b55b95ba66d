subdir('disk')

# The target's simulated surroundings, which the fuzzers use too.
world = declare_dependency(
  dependencies: target,
  link_with: static_library(
    'world',
    'sim/device.c',
    'sim/disk.c',
    'sim/network.c',
    'sim/world.c',
    dependencies: target,
  ),
)
executable(
  'simulate',
  'sim/caps.c',
  'sim/host.c',
  'sim/host_commands.c',
  'sim/ledger.c',
  'sim/main.c',
  'sim/model.c',
  objects: tool_library.extract_objects('tools/pattern.c'),
  dependencies: world,
)
executable(
  'takeovers',
  'sim/takeovers.c',
  '../dpdk_app/backend/rbd/succession.c',
  objects: tool_library.extract_objects('tools/pattern.c'),
  dependencies: common,
)
executable('turns', 'programs/turns.c', dependencies: target)
executable(
  'ranges',
  'programs/ranges.c',
  objects: tool_library.extract_objects('tools/pattern.c'),
  dependencies: target,
)
executable('frames', 'programs/frames.c', dependencies: target)
executable(
  'tenants',
  'programs/tenants.c',
  '../initiator/tools/histogram.c',
  objects: tool_library.extract_objects('tools/pattern.c'),
  dependencies: [world, meson.get_compiler('c').find_library('m')],
)
executable('erlang', 'programs/erlang.c', dependencies: target)

subdir('fuzz')
