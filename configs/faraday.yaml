# Faraday's settings. All are optional, and the values shown are the defaults.
# Keys come from the environment or from ./.env, never from this file.

llm:
  provider: openai             # openai | azure | openrouter | anthropic | openai-compatible
  model: gpt-5
  # base_url: http://localhost:11434/v1                    # for openai-compatible; this one is Ollama's
  # price: {input: 1.25, cached_input: 0.125, output: 10}  # dollars per million tokens, to see and cap the cost

budget:                        # for each run
  steps: 50
  # usd: 2
  # time: 30m

runtime:
  workspace:
    # source_root: ./data      # the folder that runs start from; by default, the working directory
    init_mode: copy            # copy: the model works on a private copy | bind: on the folder itself

execution:
  backend: docker              # docker | kubernetes | modal | host (not confined) | disabled
  packages: []                 # pip requirements on top of the science image, such as [mdanalysis, "scanpy>=1.10"]
  limits: {timeout: 10m, memory: 8Gi}
  network: allowlist           # allowlist: science databases and allow_hosts | public | none | direct
  allow_hosts: []

outputs:
  root: ./run_outputs          # or s3://, gs://, az://
