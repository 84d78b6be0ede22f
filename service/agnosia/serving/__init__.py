"""The served models, their batching, metrics and logs. Nothing here knows of HTTP."""
