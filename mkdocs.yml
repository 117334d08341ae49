site_name: supervisor
site_description: Run programs from Python on Linux, and leave no process behind.
# So that the site can be read straight from the disk, with no server.
use_directory_urls: false

theme:
  name: material
  font: false # the theme would load its fonts from the web
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            # The members of a private base class are part of the public class.
            inherited_members: true
            filters: ["!^_", "!^(to_json|from_json|check_types)$"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Home: index.md
  - tutorial.md
  - Guides:
      - guides/commands.md
      - guides/jobs.md
      - guides/packages.md
      - guides/wrapping.md
      - guides/porting.md
      - guides/testing.md
      - guides/client.md
      - guides/agents.md
      - guides/starters.md
      - guides/versions.md
      - guides/serving.md
      - guides/operating.md
      - guides/fleet.md
      - guides/gate.md
      - guides/keys.md
      - guides/holds.md
  - Reference:
      - reference/installing.md
      - reference/subprocess.md
      - reference/exec.md
      - reference/streams.md
      - reference/jobs.md
      - reference/sandbox.md
      - reference/packages.md
      - reference/functions.md
      - reference/types.md
      - reference/dependencies.md
      - reference/settings.md
      - reference/parts.md
      - reference/cli.md
      - reference/runtime.md
      - reference/canaries.md
      - reference/descriptions.md
      - reference/monitoring.md
      - reference/console.md
      - reference/fleet.md
      - reference/state.md
      - reference/logs.md
      - reference/mcp.md
      - reference/http.md
      - reference/wrapping.md
      - reference/starters.md
      - reference/shell.md
      - reference/files.md
      - reference/errors.md
      - reference/limits.md
      - reference/guarantees.md
      - reference/performance.md
      - reference/architecture.md
  - API reference:
      - api/exec.md
      - api/subprocess.md
      - api/fleet.md
      - api/sdk.md
      - api/client.md
      - api/results.md
      - api/testing.md
      - api/errors.md
  - glossary.md
