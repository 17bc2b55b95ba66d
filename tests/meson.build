subdir('disk')
executable(
  'simulate',
  'sim/device.c',
  'sim/disk.c',
  'sim/host.c',
  'sim/main.c',
  'sim/model.c',
  'sim/network.c',
  'sim/world.c',
  objects: tool_library.extract_objects('tools/pattern.c'),
  dependencies: target,
)
executable('turns', 'programs/turns.c', dependencies: target)
executable('frames', 'programs/frames.c', dependencies: target)
executable(
  'tenants',
  'programs/tenants.c',
  '../initiator/tools/histogram.c',
  objects: tool_library.extract_objects('tools/pattern.c'),
  dependencies: [target, meson.get_compiler('c').find_library('m')],
)
executable('erlang', 'programs/erlang.c', dependencies: target)
