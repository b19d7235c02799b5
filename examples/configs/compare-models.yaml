# An experiment: three questions about an assay, put five times to each of two models, and marked by a script that
# the agent never sees. Run it from the top of the repository:
#
#   faraday --config examples/configs/compare-models.yaml

budget:
  steps: 15
  time: 5m

runtime:
  workspace:
    source_root: ./examples/configs/compare-models/data

execution:
  network: none

batch:
  prompts_file: ./examples/configs/compare-models/prompts.csv
  verify_files: ./examples/configs/compare-models/verifier
  repeats: 5
  models:
    - openai:gpt-5
    - anthropic:claude-sonnet-4-5
