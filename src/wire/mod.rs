//! The PostgreSQL protocol: login, TLS, portals, COPY, cancel and row encoding.
