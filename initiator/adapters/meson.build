# Each adapter is built if its headers are found.
adapter = declare_dependency(
  dependencies: [laneway, common_base, threads],
  link_with: static_library(
    'transfer',
    'transfer.c',
    dependencies: [laneway, common_base],
    gnu_symbol_visibility: 'hidden',
    pic: true,
  ),
)
adapter_dir = get_option('libdir') / 'laneway'
program_rpath = '$ORIGIN/../../' + get_option('libdir')

subdir('fio')
subdir('hdf5')
subdir('nbdkit')
