"""The lock for imports inside functions, which keep slow libraries out of the start."""

import threading

# If two threads first import parts of one package at once, such as scipy.special and scipy.cluster,
# Python may find a deadlock between their modules' locks, and then fails one of the imports.
one_import_at_a_time = threading.RLock()
