fuse = dependency('fuse3', version: '>=3.12', required: false)
if fuse.found()
  executable('volatile-disk', 'volatile_disk.c', dependencies: [fuse, threads])
endif
