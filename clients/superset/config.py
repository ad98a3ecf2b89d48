"""Settings for a Superset that lives for one run, on loopback."""

import secrets

SECRET_KEY = secrets.token_urlsafe(42)
WTF_CSRF_ENABLED = False
TALISMAN_ENABLED = False
RATELIMIT_ENABLED = False
SCARF_ANALYTICS = False
LOG_LEVEL = "ERROR"
