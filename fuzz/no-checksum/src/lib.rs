//! Every checksum is zero. So bytes that the fuzzer has changed still pass, and reach the parsers.

pub fn hash(_: &[u8]) -> u32 {
    0
}
