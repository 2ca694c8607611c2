site_name: headtrace
site_description: Check each claim of an answer against its documents, and tell where its words came from.
use_directory_urls: false  # so that the built site also works from a folder

theme:
  name: material
  font: false  # the site loads nothing from the network
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

nav:
  - Overview: index.md
  - Guides:
      - Check an answer: tutorial.md
      - Gate a test suite: testing.md
      - Guard a server: proxy.md
      - Audit a log: audit.md
      - From a flag to a fix: repair.md
      - Use your own model: models.md
  - Reference:
      - Usage: usage.md
      - Documents: documents.md
      - The claim check: claims.md
      - How origin is traced: how-it-works.md
      - Steering: steering.md
      - Focus and reranking: focus.md
      - Reading logs: logs.md
      - Reviewing an audit: review.md
      - The page: page.md
      - The server: server.md
      - Documents inside messages: messages.md
      - LiteLLM: litellm.md
      - vLLM: vllm.md
      - Deployment: deployment.md
      - llama.cpp and Ollama: llamacpp.md
      - Calibration and profiles: calibration.md
      - Data and labels: data.md
      - Benchmarks: benchmarks.md
      - Stored formats: formats.md
      - API reference: api.md
      - Glossary: glossary.md
      - Architecture: architecture.md
      - Contributing: contributing.md
  - Research:
      - The posters' claims: posters.md
      - The engine: engine.md
      - Atlas study: atlas.md
      - Competition study: competition.md
      - Focus study: focus-study.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 2
            show_root_heading: true
            show_source: false
            show_labels: false
            show_if_no_docstring: true  # most fields of a result have a type and no docstring
            filters: ["!^_", "!^model_config$", "!^pipeline$"]  # Tracer.pipeline is internal
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            docstring_section_style: list
