services:
  agnosia:
    build:
      context: .
      target: cpu
    ports:
      - "${AGNOSIA_PUBLISH:-127.0.0.1:8000}:8000"
    environment:
      AGNOSIA_BUNDLE: /models/${AGNOSIA_MODEL:-digits}
      AGNOSIA_ADMIN_TOKEN: # Passed through. Admin routes are closed while it is unset.
      AGNOSIA_API_KEY:
      AGNOSIA_KEEP:
      AGNOSIA_CORS_ORIGINS:
      AGNOSIA_FORCE:
    volumes:
      # The parent folder is mounted, so that a bundle replaced inside it can be reloaded.
      - ${AGNOSIA_MODELS:-./models}:/models:ro
      - state:/state
      - /tmp # On disk: uploaded samples wait here.
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 2m
    restart: unless-stopped

volumes:
  state:
