# Modules register themselves, so nothing refers to them: they are linked whole. No accelerator is
# among them, which is why a malloc bdev can take any memory.
spdk_packages = ['spdk_event_bdev', 'spdk_bdev_modules', 'spdk_sock_modules', 'spdk_keyring_modules', 'spdk_env_dpdk']
spdk = dependency('spdk_event_bdev', required: false, method: 'pkg-config', include_type: 'system')
if not spdk.found() or meson.is_cross_build()
  subdir_done()
endif

pkg_config = [find_program('pkg-config'), '--libs']
search = {'PKG_CONFIG_PATH': ':'.join(get_option('pkg_config_path'))}
spdk_libraries = run_command(pkg_config, spdk_packages, env: search, check: true).stdout().split()
system_libraries = run_command(pkg_config, 'spdk_syslibs', env: search, check: true).stdout().split()

shared_module(
  'laneway_spdk',
  'bdev.c',
  'bdev_io.c',
  'bdev_memory.c',
  'bdev_size.c',
  'framework.c',
  'messages.c',
  'runners.c',
  dependencies: [target_dependencies, spdk.partial_dependency(compile_args: true, includes: true)],
  link_args: [
    '-Wl,--exclude-libs,ALL',
    '-Wl,--push-state,--no-as-needed,--whole-archive,' + ','.join(spdk_libraries) + ',--pop-state',
    system_libraries,
  ],
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: program_dir,
)
