# For everyday work in a folder under version control: the agent edits the working directory itself.

runtime:
  workspace:
    init_mode: bind
