//! Plans that know about distribution and order.
