//! Accounts, and what each may touch.
