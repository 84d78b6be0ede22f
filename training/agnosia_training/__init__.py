"""Training, export and reports for Agnosia. The command line loads this package on demand."""

import os

# Read when huggingface_hub is imported, so it has to be set first.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
