//! iodriver
