nbdkit = dependency('nbdkit', version: '>=1.30', required: false)
if nbdkit.found()
  shared_module(
    'nbdkit-laneway-plugin',
    'plugin.c',
    'shared_session.c',
    name_prefix: '',
    dependencies: [adapter, nbdkit],
    install: true,
    install_dir: adapter_dir,
    install_rpath: '$ORIGIN/..',
  )
endif
summary('nbdkit plug-in', nbdkit.found(), section: 'Adapters', bool_yn: true)
