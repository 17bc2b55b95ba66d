public_include = include_directories('include')
symbol_map = meson.current_source_dir() / 'lib/laneway.map'

library_sources = files(
  'lib/arena.c',
  'lib/authenticate.c',
  'lib/broker.c',
  'lib/controller.c',
  'lib/descriptor.c',
  'lib/discovery.c',
  'lib/keep_alive.c',
  'lib/link.c', 'lib/link_rings.c', 'lib/link_tcp.c',
  'lib/progress.c',
  'lib/queue.c',
  'lib/queue_receive.c',
  'lib/recovery.c',
  'lib/redial.c',
  'lib/region.c',
  'lib/request.c',
  'lib/ring.c',
  'lib/session.c',
  'lib/staging.c',
  'lib/url.c',
  'lib/vm.c',
)
library_dependencies = [common, uuid, dependency('liburiparser')]
liblaneway = shared_library(
  'laneway',
  library_sources,
  'lib/transport_socket.c',
  include_directories: public_include,
  dependencies: library_dependencies,
  # A thread that was reconnecting may outlive its session, and so a dlclose.
  link_args: ['-Wl,--version-script=' + symbol_map, '-Wl,-z,nodelete'],
  link_depends: symbol_map,
  version: meson.project_version(),
  install: true,
)
laneway = declare_dependency(include_directories: public_include, link_with: liblaneway)
install_headers('include/laneway.h')
import('pkgconfig').generate(
  name: 'laneway',
  description: 'Asynchronous block I/O over NVMe/TCP',
  libraries: ['-L${libdir}', '-llaneway'],
)

tool_dependencies = [
  declare_dependency(include_directories: public_include),
  common_base,
  jansson,
  threads,
  dependency('blkid'),
  meson.get_compiler('c').find_library('m'),
]
tool_library = static_library(
  'tool',
  'tools/pattern.c',
  'tools/tool.c',
  dependencies: tool_dependencies,
)
tools = {
  'laneway-copy': ['tools/copy.c'],
  'laneway-floor': ['tools/floor.c', 'tools/floor_ring.c', 'tools/floor_socket.c'],
}
foreach name, sources : tools
  executable(
    name,
    sources,
    dependencies: [laneway, tool_dependencies],
    link_with: tool_library,
    install: true,
    install_dir: program_dir,
    install_rpath: '$ORIGIN/../../' + get_option('libdir'),
  )
endforeach

liburing = dependency('liburing', version: '>=2.2', required: false)
if liburing.found()
  executable(
    'laneway-block',
    files('tools/block/main.c', 'tools/block/server.c', 'tools/block/ublk.c'),
    dependencies: [laneway, tool_dependencies, liburing, uuid],
    link_with: tool_library,
    install: true,
    install_dir: program_dir,
    install_rpath: '$ORIGIN/../../' + get_option('libdir'),
  )
endif

# The load generator has the library's own code: it times its sockets, or uses another transport.
foreach name, transport : {
  'laneway-load': ['lib/transport_socket.c', [], []],
  'laneway-load-port': ['tools/transport_port.c', '-DLOAD_ON_PORT', port_network],
}
  executable(
    name,
    files('tools/arrival.c', 'tools/histogram.c', 'tools/load.c', 'tools/workload.c', transport[0]),
    objects: liblaneway.extract_objects(library_sources),
    c_args: transport[1],
    link_args: '-Wl,--wrap=tcp_socket_receive',
    dependencies: [tool_dependencies, library_dependencies, transport[2]],
    link_with: tool_library,
    install: true,
    install_dir: program_dir,
  )
endforeach

executable('hello', 'examples/hello.c', dependencies: laneway)

subdir('adapters')
