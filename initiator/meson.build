public_include = include_directories('include')
symbol_map = meson.current_source_dir() / 'lib/laneway.map'

liblaneway = shared_library(
  'laneway',
  'lib/broker.c',
  'lib/controller.c',
  'lib/descriptor.c',
  'lib/discovery.c',
  'lib/path.c',
  'lib/progress.c',
  'lib/queue.c',
  'lib/queue_receive.c',
  'lib/region.c',
  'lib/request.c',
  'lib/ring.c',
  'lib/session.c',
  'lib/staging.c',
  'lib/url.c',
  'lib/vm.c',
  include_directories: public_include,
  dependencies: [common, uuid, dependency('liburiparser')],
  link_args: '-Wl,--version-script=' + symbol_map,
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
  laneway,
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
  'laneway-load': ['tools/histogram.c', 'tools/load.c', 'tools/workload.c'],
  'laneway-copy': ['tools/copy.c'],
  'laneway-floor': ['tools/floor.c', 'tools/floor_ring.c', 'tools/floor_socket.c'],
}
foreach name, sources : tools
  executable(
    name,
    sources,
    dependencies: tool_dependencies,
    link_with: tool_library,
    install: true,
    install_dir: program_dir,
    install_rpath: '$ORIGIN/../../' + get_option('libdir'),
  )
endforeach

executable('hello', 'examples/hello.c', dependencies: laneway)
