# Nothing leaves the machine: the model is served by Ollama, and the sandbox has no network.

llm:
  provider: openai-compatible
  base_url: http://localhost:11434/v1
  model: qwen3:32b
  context_window: 32768

execution:
  network: none
