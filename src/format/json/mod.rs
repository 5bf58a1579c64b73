//! JSON to values and back, copying whatever was not changed.

mod decode;
mod encode;
#[cfg(test)]
mod tests;

use wide::u8x16;

pub use decode::decode;
pub use encode::encode;

/// The length of the run at the start of `bytes` that stands for itself inside a JSON string.
#[inline]
fn plain_run(bytes: &[u8]) -> usize {
    let (chunks, tail) = bytes.as_chunks::<16>();
    for (at, chunk) in chunks.iter().enumerate() {
        let chunk = u8x16::new(*chunk);
        let control = chunk.min(u8x16::splat(0x1f)).simd_eq(chunk);
        let special = control | chunk.simd_eq(u8x16::splat(b'"')) | chunk.simd_eq(u8x16::splat(b'\\'));
        let found = special.to_bitmask();
        if found != 0 {
            return at * 16 + found.trailing_zeros() as usize;
        }
    }
    let in_tail = tail.iter().position(|&byte| byte < 0x20 || byte == b'"' || byte == b'\\');
    chunks.len() * 16 + in_tail.unwrap_or(tail.len())
}
