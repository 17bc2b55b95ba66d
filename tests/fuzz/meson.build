script = declare_dependency(
  link_args: '-Wl,--wrap=dhchap_make_public',
  link_whole: static_library(
    'fuzz_script',
    'cheap_crypto.c',
    'script.c',
    dependencies: common,
    build_by_default: false,
  ),
)
stage = declare_dependency(
  dependencies: world,
  link_args: '-Wl,--wrap=p4_pipeline_create,--wrap=p4_pipeline_destroy,--wrap=handshakes_enqueue,--wrap=background_start',
  link_with: static_library(
    'fuzz_stage',
    'channel.c',
    'hosts.c',
    'pipeline_reuse.c',
    'region.c',
    'stage.c',
    dependencies: world,
    build_by_default: false,
  ),
)
# An archive, so that a fuzzer needs to supply only as much of the transport as a queue uses.
queue = declare_dependency(
  sources: 'line.c',
  include_directories: public_include,
  dependencies: library_dependencies,
  link_with: static_library(
    'fuzz_queue',
    objects: liblaneway.extract_objects(library_sources),
    build_by_default: false,
  ),
)
confinement = declare_dependency(
  sources: 'rpc_confinement.c',
  link_args: '-Wl,--wrap=' + ',--wrap='.join(
    'core_call',
    'cores_pause_for',
    'key_read',
    'listener_close',
    'mediator_open',
    'policy_set',
    'spdk_sift_params',
    'volume_open',
    'volume_extend',
  ),
)

fuzzers = {
  'initiator_pdus': [queue],
  'rings': [stage],
  'rpc': [stage, confinement],
  'target_pdus': [stage],
  'virtqueue': [stage],
}
fuzzer_programs = []
foreach name, needs : fuzzers
  if get_option('fuzzers')
    # clang 14's ASan cannot always place its heap beside a program that the kernel may move.
    fuzzer_programs += executable(
      name,
      name + '.c',
      dependencies: [script, needs, meson.get_compiler('c').find_library('m')],
      link_args: ['-fsanitize=fuzzer', '-static-libsan', '-no-pie'],
    )
  else
    # Never built: this gives clang-tidy their compile commands.
    static_library(name, name + '.c', dependencies: needs, build_by_default: false)
  endif
endforeach
if get_option('fuzzers')
  alias_target('fuzzers', fuzzer_programs)
endif
