# To see exactly what the agent did to its files: the copy stays under copy_root after the run.

runtime:
  workspace:
    init_mode: copy
    copy_root: ./.faraday_runtime/workspace-copies
    keep_copy: true
