//! A stream over positioned reads.

use std::io;
use std::ops::Range;

use crate::error::Result;

pub struct Sequential<F> {
    unread: Range<u64>,
    read_exact_at: F,
}

impl<F: Fn(&mut [u8], u64) -> Result<()>> Sequential<F> {
    pub fn new(range: Range<u64>, read_exact_at: F) -> Self {
        Self { unread: range, read_exact_at }
    }
}

impl<F: Fn(&mut [u8], u64) -> Result<()>> io::Read for Sequential<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Range { start, end } = self.unread;
        let length = (buffer.len() as u64).min(end.saturating_sub(start)) as usize;
        if length > 0 {
            (self.read_exact_at)(&mut buffer[..length], start).map_err(io::Error::other)?;
            self.unread.start += length as u64;
        }
        Ok(length)
    }
}
