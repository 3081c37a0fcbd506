//! Streams of bits, least significant first, and the codes for numbers in them.

/// The most bits that can be written or read at once.
const MAX_BITS: u32 = 56;
/// This many zeros start no number. They are an escape, after which the caller decides what follows.
const ESCAPE_BITS: u32 = 10;

/// The order of an exponential-Golomb code. It follows the length of the recent numbers, so that a number of
/// the usual size takes little more than its own bits, and zero after zeros takes one.
#[derive(Clone, Copy, Default)]
pub(crate) struct Order {
    /// Four times a moving mean of the numbers' lengths in bits.
    lengths: u8,
}

impl Order {
    #[inline]
    fn get(self) -> u32 {
        u32::from(self.lengths.saturating_sub(3) / 4).min(MAX_BITS - ESCAPE_BITS)
    }

    #[inline]
    fn follow(&mut self, number: u64) {
        self.lengths = self.lengths - self.lengths / 4 + length(number) as u8;
    }

    /// Makes room for a number that needed an escape, since the next one is likely to be as large.
    pub fn widen(&mut self, number: u64) {
        self.lengths = self.lengths.max(4 * length(number).saturating_sub(6) as u8);
    }

    #[inline]
    pub fn fits(self, number: u64) -> bool {
        number >> self.get() < (1 << ESCAPE_BITS) - 1
    }
}

#[inline]
fn length(number: u64) -> u32 {
    u64::BITS - number.leading_zeros()
}

#[inline]
fn mask(count: u32) -> u64 {
    (1 << count) - 1
}

#[inline]
pub(crate) fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

#[inline]
pub(crate) fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

#[derive(Default)]
pub(crate) struct BitWriter {
    bytes: Vec<u8>,
    /// The bits that are not in `bytes` yet, and how many they are.
    pending: u64,
    used: u8,
}

impl BitWriter {
    /// All that was written up to the last [`Self::pause`]. The last byte is not full yet.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn pause(&mut self) {
        self.flush();
        self.bytes.push(self.pending as u8);
    }

    /// Takes the last byte back, to go on filling it. This must come between a pause and the next write.
    pub fn resume(&mut self) {
        self.bytes.pop();
    }

    #[inline]
    pub fn put(&mut self, bits: u64, count: u32) {
        if u32::from(self.used) + count >= u64::BITS {
            self.flush();
        }
        self.pending |= bits << self.used;
        self.used += count as u8;
    }

    fn flush(&mut self) {
        let (length, whole) = (self.bytes.len(), self.used / 8);
        if self.bytes.capacity() < length + 8 {
            // There is a stream for each entity, so doubling would waste much memory.
            self.bytes.reserve_exact(length / 4 + 24);
        }
        self.bytes.extend_from_slice(&self.pending.to_le_bytes());
        self.bytes.truncate(length + usize::from(whole));
        (self.pending, self.used) = (self.pending >> (8 * whole), self.used % 8);
    }

    /// The number must fit the order.
    #[inline]
    pub fn put_number(&mut self, number: u64, order: &mut Order) {
        let shifted = number + (1 << order.get());
        let digits = shifted.ilog2();
        let zeros = digits - order.get();
        self.put(1 << zeros, zeros + 1);
        self.put(shifted & mask(digits), digits);
        order.follow(number);
    }

    pub fn put_escape(&mut self) {
        self.put(0, ESCAPE_BITS);
    }

    /// Writes any number, after its length.
    pub fn put_wide(&mut self, number: u64) {
        let count = length(number);
        self.put(count.into(), 7);
        self.put(number & mask(32), count.min(32));
        self.put(number >> 32, count.saturating_sub(32));
    }

    /// Writes a bit that says whether a number follows.
    #[inline]
    pub fn put_optional(&mut self, number: Option<u64>) {
        self.put(number.is_some().into(), 1);
        number.into_iter().for_each(|number| self.put_wide(number));
    }
}

pub(crate) struct BitReader {
    bytes: Vec<u8>,
    position: usize,
}

impl BitReader {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, position: 0 }
    }

    /// Whether more bits were read than there are. Those read as zeros.
    pub fn has_overrun(&self) -> bool {
        self.position > 8 * self.bytes.len()
    }

    /// At least the next [`MAX_BITS`] bits.
    #[inline]
    pub fn peek(&self) -> u64 {
        let rest = self.bytes.get(self.position / 8..).unwrap_or_default();
        let word = match rest.first_chunk() {
            Some(&whole) => u64::from_le_bytes(whole),
            None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        word >> (self.position % 8)
    }

    #[inline]
    pub fn take(&mut self, count: u32) -> u64 {
        let bits = self.peek() & mask(count);
        self.position += count as usize;
        bits
    }

    /// Returns `None` for an escape.
    #[inline(always)]
    pub fn take_number(&mut self, order: &mut Order) -> Option<u64> {
        let word = self.peek();
        let zeros = word.trailing_zeros();
        if zeros >= ESCAPE_BITS {
            self.position += ESCAPE_BITS as usize;
            return None;
        }
        let digits = zeros + order.get();
        self.position += zeros as usize + 1;
        let word = if zeros + digits < MAX_BITS { word >> (zeros + 1) } else { self.peek() };
        self.position += digits as usize;
        let number = (word & mask(digits)) + (1 << digits) - (1 << order.get());
        order.follow(number);
        Some(number)
    }

    pub fn take_wide(&mut self) -> u64 {
        let count = (self.take(7) as u32).min(u64::BITS);
        self.take(count.min(32)) | self.take(count.saturating_sub(32)) << 32
    }

    #[inline]
    pub fn take_optional(&mut self) -> Option<u64> {
        (self.take(1) == 1).then(|| self.take_wide())
    }
}
