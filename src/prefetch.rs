//! Having the processor load what a loop will soon read. A loop over scattered data otherwise mostly waits for memory.

use branches::prefetch_read_data;

/// In turns of a loop. It is enough to cover the latency of memory.
const DISTANCE: usize = 16;
const CACHE_LINE: usize = 64;
const INTO_L1: i32 = 0;

/// Gives each item with the one whose data should be prefetched meanwhile.
pub(crate) fn with_lookahead<T>(items: &[T]) -> impl Iterator<Item = (&T, &T)> + Clone {
    (0..items.len()).map(|at| (&items[at], &items[(at + DISTANCE).min(items.len() - 1)]))
}

pub(crate) fn prefetch<T>(value: &T) {
    prefetch_front(value, size_of::<T>());
}

pub(crate) fn prefetch_front<T>(value: &T, bytes: usize) {
    // A value need not begin where a cache line does.
    for offset in (0..bytes + CACHE_LINE - 1).step_by(CACHE_LINE) {
        prefetch_read_data::<_, INTO_L1>(std::ptr::from_ref(value).wrapping_byte_add(offset));
    }
}
