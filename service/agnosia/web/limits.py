"""What one worker accepts. docs/operations.md lists these."""

MIB = 2**20

IMAGE_BYTES = 128 * MIB
BATCH_BYTES = 512 * MIB
BATCH_IMAGES = 1_000
JSON_BYTES = MIB

SAMPLE_BYTES = 64 * 1024 * MIB  # Uploaded or unpacked. Samples wait on disk, not in memory.
SAMPLE_JOBS = 2

QUEUED_REQUESTS = 256
QUEUED_BYTES = 512 * MIB

BODY_PAUSE_SECONDS = 10  # A body may stall this long, and must then average the rate below.
BODY_BYTES_PER_SECOND = 4096

MOST_KEPT = 5_000  # Undecided images. Grouping them costs the square of their number.
