# Ceph ships no pkg-config files.
compiler = meson.get_compiler('c')
# A command, because meson would remember a failed check after the package had been installed.
probe = [compiler.cmd_array(), '-include', 'rbd/librbd.h', '-fsyntax-only', '-xc', '/dev/null']
if meson.is_cross_build() or run_command(probe, check: false).returncode() != 0
  subdir_done()
endif

shared_module(
  'laneway_rbd',
  'image.c',
  'keeper.c',
  'meeting.c',
  'porter.c',
  'session.c',
  'succession.c',
  dependencies: target_dependencies,
  link_args: ['-lrbd', '-lrados'],
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: program_dir,
)
