compiler = meson.get_compiler('c')
hdf5_file = declare_dependency(
  dependencies: [adapter, uuid],
  link_with: static_library(
    'hdf5-file',
    'cache.c',
    'file.c',
    'lock.c',
    'volume.c',
    dependencies: [adapter, uuid],
    gnu_symbol_visibility: 'hidden',
    pic: true,
  ),
)
executable(
  'laneway-hdf5',
  'tool.c',
  dependencies: [hdf5_file, tool_dependencies],
  link_with: tool_library,
  install: true,
  install_dir: program_dir,
  install_rpath: program_rpath,
)

hdf5_prefix = get_option('hdf5_prefix')
hdf5_rpath = ''
if hdf5_prefix == ''
  hdf5 = dependency('hdf5', version: '>=1.14', method: 'pkg-config', required: false)
else
  if not import('fs').exists(hdf5_prefix / 'include/H5FDdevelop.h')
    error('hdf5_prefix must hold HDF5 1.14 or later, and ' + hdf5_prefix + ' does not')
  endif
  hdf5_rpath = hdf5_prefix / 'lib'
  hdf5 = declare_dependency(
    compile_args: ['-idirafter', hdf5_prefix / 'include'],
    dependencies: compiler.find_library('hdf5', dirs: hdf5_rpath),
    link_args: '-Wl,--allow-shlib-undefined',
  )
endif
summary('HDF5 driver', hdf5.found(), section: 'Adapters', bool_yn: true)

if hdf5.found()
  # HDF5 loads every library in a plug-in folder, so this has one to itself.
  shared_library(
    'h5laneway',
    'driver.c',
    'library.c',
    dependencies: [hdf5_file, hdf5.partial_dependency(compile_args: true, includes: true)],
    gnu_symbol_visibility: 'hidden',
    link_args: '-Wl,-z,nodelete',
    install: true,
    install_dir: adapter_dir / 'hdf5',
    install_rpath: '$ORIGIN/../..',
  )
  executable(
    'laneway-particles',
    'bench/particles.c',
    dependencies: [hdf5, common_base],
    install: true,
    install_dir: program_dir,
    install_rpath: hdf5_rpath,
  )
  executable('hdf5-example', '../../examples/hdf5.c', dependencies: hdf5)

  libnfs = dependency('libnfs', version: ['>=4', '<6'], required: false)
  if libnfs.found()
    shared_module(
      'laneway-over-nfs',
      'bench/over_nfs.c',
      name_prefix: '',
      include_directories: public_include,
      dependencies: [libnfs, common_base],
      install: true,
      install_dir: program_dir,
    )
  endif
endif
