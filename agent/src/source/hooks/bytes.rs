//! Reads values out of the bytes of a record.

use bytemuck::Pod;

/// The `T` at the start of `bytes`, if they are long enough.
pub fn cast<T: Pod>(bytes: &[u8]) -> Option<T> {
    bytemuck::try_pod_read_unaligned(bytes.get(..size_of::<T>())?).ok()
}

/// A C string.
pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
