site_name: uaifx
site_description: Concurrency-heavy LLM agents on Trio

theme:
  name: material
  font: false  # the theme would fetch them from Google
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

exclude_docs: __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

extra_css: [tables.css]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            # It cannot see the arguments of attrs classes, or those that come by `Unpack`.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            allow_inspection: false  # read the source only, so that no extra is needed
            filters: ["!^_"]
            heading_level: 1
            inherited_members: true
            line_length: 80
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_bases: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true

nav:
  - Manual:
      - Start:
          - Your first agent: index.md
          - Concepts: concepts.md
          - The command: command.md
          - The embedded model: local-model.md
          - Coming from another library: comparison.md
      - Core:
          - Agents: agents.md
          - Tools: tools.md
          - Schemas: schemas.md
          - Services and effects: effects.md
          - Requests and history: requests.md
          - The client: client.md
          - Structured output: structured-output.md
          - Testing: testing.md
          - Recording traffic: recording.md
      - Controlling tools:
          - Approvals: approvals.md
          - Permissions: permissions.md
          - Built-in middleware: built-in-middleware.md
          - Writing middleware: middleware.md
      - More tools:
          - MCP: mcp.md
          - Command tools: command-tools.md
          - The bash tool: shell.md
          - Plugins: plugins.md
      - In production:
          - Saved conversations: journals.md
          - Cost and budgets: spending.md
          - Long runs: long-runs.md
          - Batches: batches.md
          - Fallback and rate limits: resilience.md
          - Metrics: metrics.md
          - Telemetry: telemetry.md
          - Temporal: temporal.md
          - Limits: limits.md
      - On the web:
          - Web services: web-services.md
          - FastAPI: fastapi.md
          - Chat front ends: front-ends.md
          - Inside asyncio: asyncio.md
      - Further:
          - Speech: speech.md
          - Recipes: recipes.md
  - Providers:
      - Overview: providers.md
      - OpenAI and Azure: providers/openai.md
      - Anthropic: providers/anthropic.md
      - Gemini: providers/gemini.md
      - Amazon Bedrock: providers/bedrock.md
      - Mistral: providers/mistral.md
      - Compatible servers: providers/compatible.md
      - Patches: patches.md
      - Adding a provider: adding-a-provider.md
  - API reference:
      - uaifx: api/uaifx.md
      - uaifx.effect: api/effect.md
      - uaifx.llm: api/llm.md
      - uaifx.tools: api/tools.md
      - uaifx.tools.builtin: api/tools-builtin.md
      - uaifx.tools.commands: api/tools-commands.md
      - uaifx.tools.schema: api/tools-schema.md
      - uaifx.tools.shell: api/tools-shell.md
      - uaifx.agents: api/agents.md
      - uaifx.store: api/store.md
      - uaifx.structured: api/structured.md
      - uaifx.resilience: api/resilience.md
      - uaifx.wire: api/wire.md
      - uaifx.providers: api/providers.md
      - uaifx.speech: api/speech.md
      - uaifx.observe: api/observe.md
      - uaifx.encoding: api/encoding.md
      - uaifx.integrations.asgi: api/integrations-asgi.md
      - uaifx.integrations.asyncio: api/integrations-asyncio.md
      - uaifx.integrations.local: api/integrations-local.md
      - uaifx.integrations.mcp: api/integrations-mcp.md
      - uaifx.integrations.plugins: api/integrations-plugins.md
      - uaifx.integrations.temporal: api/integrations-temporal.md
      - uaifx.testing: api/testing.md
      - uaifx.testing.laws: api/testing-laws.md
      - uaifx.testing.speech: api/testing-speech.md
      - uaifx.testing.strategies: api/testing-strategies.md
      - uaifx.cli: api/cli.md
  - Project:
      - Architecture: architecture.md
      - Performance: performance.md
      - Development: development.md
