fio_source = get_option('fio_source')
if fio_source != ''
  if not import('fs').exists(fio_source / 'config-host.h')
    error('fio_source has no config-host.h: run ./configure in ' + fio_source)
  endif
  shared_module(
    'fio-laneway',
    'engine.c',
    name_prefix: '',
    c_args: ['-isystem', fio_source],
    dependencies: adapter,
    install: true,
    install_dir: adapter_dir,
    install_rpath: '$ORIGIN/..',
  )
endif
summary('fio engine', fio_source != '', section: 'Adapters', bool_yn: true)
