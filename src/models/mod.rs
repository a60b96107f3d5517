//! The models module.
