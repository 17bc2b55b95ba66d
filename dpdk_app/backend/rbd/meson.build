# Ceph ships no pkg-config files.
compiler = meson.get_compiler('c')
rbd = compiler.find_library('rbd', required: false)
rados = compiler.find_library('rados', required: false)
if not rbd.found() or not rados.found() or meson.is_cross_build()
  subdir_done()
endif

shared_module(
  'laneway_rbd',
  'image.c',
  'image_io.c',
  'session.c',
  dependencies: [target_dependencies, rbd, rados],
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: program_dir,
)
