"""What one worker accepts. docs/operations.md lists these.

The sizes are chosen to lie above what users really send, and are not tuned.
"""

MIB = 2**20

IMAGE_BYTES = 128 * MIB  # An uncompressed 40 MP TIFF fits.
BATCH_BYTES = 512 * MIB
BATCH_IMAGES = 1_000
JSON_BYTES = MIB

SAMPLE_BYTES = 64 * 1024 * MIB  # Uploaded or unpacked. Samples wait on disk, not in memory.
SAMPLE_JOBS = 2

QUEUED_REQUESTS = 256  # For each model. With photos, that is several seconds of work.
QUEUED_BYTES = 512 * MIB  # One full batch.

BODY_PAUSE_SECONDS = 10  # A body may stall this long, and must then average the rate below.
BODY_BYTES_PER_SECOND = 4096  # Slower than any mobile link.

MOST_KEPT = 5_000  # Undecided images. Grouping them costs the square of their number.
