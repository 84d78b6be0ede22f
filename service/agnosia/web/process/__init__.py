"""The supervisor and its sockets. All that leans on uvicorn is here."""
