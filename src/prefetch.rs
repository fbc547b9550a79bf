//! Hints that memory will soon be read. A hit is mostly waiting for memory, and with these a batch's waits overlap.

const CACHE_LINE: usize = 64;
const INTO_NEAREST_CACHE: i32 = 0;

#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    branches::prefetch_read_data::<T, INTO_NEAREST_CACHE>(address);
}

#[inline(always)]
pub fn prefetch_bytes(start: *const u8, length: usize) {
    (0..length + start.addr() % CACHE_LINE).step_by(CACHE_LINE).for_each(|offset| prefetch(start.wrapping_add(offset)));
}
