//! The framing of the event stream: a length in decimal, a newline, and that many bytes.

use bytes::{Buf, Bytes, BytesMut};

/// An offer of every agent of a very large cluster is a few tens of MiB.
pub const MAX_RECORD_BYTES: usize = 256 << 20;
const MAX_DIGITS: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum FramingError {
    #[error("a record does not start with its length")]
    BadLength,
    #[error("a record is longer than the limit of {} MiB", MAX_RECORD_BYTES >> 20)]
    TooLong,
}

/// Holds only the bytes that have come, whatever length a record claims.
#[derive(Debug, Default)]
pub struct Decoder {
    buffer: BytesMut,
}

impl Decoder {
    pub fn push(&mut self, chunk: &[u8]) {
        self.buffer.extend_from_slice(chunk);
    }

    /// The next whole record, if it has come.
    pub fn pop(&mut self) -> Result<Option<Bytes>, FramingError> {
        let digits = self.buffer.iter().take(MAX_DIGITS).take_while(|byte| byte.is_ascii_digit()).count();
        match self.buffer.get(digits) {
            None => return Ok(None),
            Some(b'\n') if digits > 0 => {}
            Some(_) => return Err(FramingError::BadLength),
        }
        let add_digit = |length: usize, digit: &u8| length.saturating_mul(10).saturating_add(usize::from(digit - b'0'));
        let length = self.buffer[..digits].iter().fold(0, add_digit);
        if length > MAX_RECORD_BYTES {
            return Err(FramingError::TooLong);
        }
        if self.buffer.len() < digits + 1 + length {
            return Ok(None);
        }
        self.buffer.advance(digits + 1);
        Ok(Some(self.buffer.split_to(length).freeze()))
    }
}
