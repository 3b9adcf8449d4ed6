site_name: gpumodel
site_dir: build/site
strict: true
use_directory_urls: false  # so that the site also opens from the disk

# This theme brings its own fonts and scripts, but would fetch its highlighter from another host.
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
extra_css: [style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Start:
      - start/install.md
      - start/first-net.md
      - start/photos.md
      - start/glossary.md
  - Guides:
      - guides/data.md
      - guides/transfer-learning.md
      - guides/nets.md
      - guides/optimisers.md
      - guides/augmentation.md
      - guides/early-stopping.md
      - guides/checkpoints.md
      - guides/monitoring.md
      - guides/sweeps.md
      - guides/pruning.md
      - guides/study.md
      - guides/segmentation.md
      - guides/sequences.md
      - guides/predicting.md
      - guides/export.md
      - guides/gpu.md
      - guides/multi-gpu.md
      - guides/python.md
      - guides/custom-layers.md
      - guides/custom-providers.md
      - guides/custom-models.md
  - Reference:
      - reference/commands.md
      - reference/options.md
      - reference/layers.md
      - reference/python.md
      - reference/providers.md
      - reference/formats.md
      - reference/limits.md
      - architecture.md
  - Troubleshooting: [troubleshooting.md]
  - Migrating: [migrating.md]
  - Performance: [performance.md]
  - Status: [status.md]
