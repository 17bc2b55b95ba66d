project(
  'laneway',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'optimization=2', 'debug=true'],
)

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DLANEWAY_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow',
  '-Wno-missing-field-initializers',
  language: 'c',
)

python = find_program('python3')
jansson = dependency('jansson')
threads = dependency('threads')
uuid = dependency('uuid')
program_dir = get_option('libexecdir') / 'laneway'

# Headers are named from the top of the tree.
common_base = declare_dependency(include_directories: '.', dependencies: dependency('libisal'))
openssl = dependency('openssl', version: '>=3.0')
common = declare_dependency(
  dependencies: [common_base, openssl, threads],
  link_with: static_library(
    'common',
    'common/dhchap.c',
    'common/freight.c',
    'common/key.c',
    'common/pdu_reader.c',
    'common/psk.c',
    'common/tcp_socket.c',
    'common/tls_handshake.c',
    'common/tls_records.c',
    dependencies: [common_base, openssl],
    gnu_symbol_visibility: 'hidden',
    pic: true,
  ),
)

foreach program : ['laneway', 'switch']
  install_data('p4/generated' / program + '.json', 'p4/generated' / program + '.p4info.txtpb')
endforeach
install_data('configs/monitoring/alerts.yml', 'configs/monitoring/dashboard.json')

subdir('ports')
subdir('dpdk_app')
subdir('initiator')
subdir('tests')
