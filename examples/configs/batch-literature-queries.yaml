# Four literature questions, each in a fresh copy of the working directory.
#
#   faraday --config examples/configs/batch-literature-queries.yaml           # the batch
#   faraday --config examples/configs/batch-literature-queries.yaml "PROMPT"  # one query, with the same settings

llm:
  provider: openai
  model: gpt-5

budget:
  steps: 30

runtime:
  workspace:
    init_mode: copy
    copy_root: ./.faraday_runtime/workspace-copies
    keep_copy: false

execution:
  backend: docker
  workspace:
    mount_path: /workspace

outputs:
  root: ./run_outputs

batch:
  max_concurrency: 2
  prompts:
    - id: kras-resistance
      prompt: >-
        Which mechanisms of acquired resistance to KRAS G12C inhibitors have been seen in patients?
        Save a table of mechanism, drug, number of patients and DOI.
    - id: btk-degraders
      prompt: >-
        Which BTK degraders have reached clinical trials, and against which resistance mutations are they active?
        Cite a paper or a trial for each claim.
    - id: glp1-kidney
      prompt: >-
        What do randomised trials say about GLP-1 receptor agonists and kidney outcomes?
        Draw a forest plot of the hazard ratios that you find.
    - id: alphafold-docking
      prompt: >-
        How well does docking into AlphaFold models work, compared with docking into crystal structures?
        Summarise the benchmarks, and say where they disagree.
