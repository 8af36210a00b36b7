//! Fields of the adapter's big-endian structures.

/// A number of up to 64 bits. The driver may pass less than a whole structure: what lies past the
/// end reads as zero, and is not written.
#[derive(Clone, Copy)]
pub struct Field {
    start: usize,
    width: usize,
}

/// A field by its position and width in bits, as `mlx5_ifc.h` counts them.
pub const fn bits(start: usize, width: usize) -> Field {
    Field { start, width }
}

/// A field by its position and width in bytes.
pub const fn bytes(start: usize, width: usize) -> Field {
    bits(start * 8, width * 8)
}

impl Field {
    pub fn get(self, structure: &[u8]) -> u64 {
        ((self.whole_bytes(structure) & self.mask()) >> self.shift()) as u64
    }

    pub fn u32(self, structure: &[u8]) -> u32 {
        self.get(structure) as u32
    }

    pub fn usize(self, structure: &[u8]) -> usize {
        self.get(structure) as usize
    }

    pub fn is_set(self, structure: &[u8]) -> bool {
        self.get(structure) != 0
    }

    /// Stores the low bits of `value`.
    pub fn set(self, structure: &mut [u8], value: impl Into<u64>) {
        let own = u128::from(value.into()) << self.shift() & self.mask();
        let all = (self.whole_bytes(structure) & !self.mask() | own).to_be_bytes();
        if let Some(place) = structure.get_mut(self.span()) {
            place.copy_from_slice(&all[all.len() - place.len()..]);
        }
    }

    pub fn copy(self, from: &[u8], to: &mut [u8]) {
        self.set(to, self.get(from));
    }

    fn span(self) -> std::ops::Range<usize> {
        self.start / 8..(self.start + self.width).div_ceil(8)
    }

    fn whole_bytes(self, structure: &[u8]) -> u128 {
        let bytes = structure.get(self.span()).unwrap_or_default();
        bytes.iter().fold(0, |number, &byte| number << 8 | u128::from(byte))
    }

    fn shift(self) -> usize {
        self.span().end * 8 - self.start - self.width
    }

    fn mask(self) -> u128 {
        ((1 << self.width) - 1) << self.shift()
    }
}

/// A structure or a list inside another structure, by its position in bytes.
#[derive(Clone, Copy)]
pub struct Part(pub usize);

impl Part {
    /// Everything from here on.
    pub fn of(self, structure: &[u8]) -> &[u8] {
        structure.get(self.0..).unwrap_or_default()
    }

    pub fn of_mut(self, structure: &mut [u8]) -> &mut [u8] {
        structure.get_mut(self.0..).unwrap_or_default()
    }

    pub fn array<const N: usize>(self, structure: &[u8]) -> [u8; N] {
        self.of(structure).first_chunk().copied().unwrap_or([0; N])
    }

    /// Stores as much of `value` as fits.
    pub fn fill(self, structure: &mut [u8], value: &[u8]) {
        let place = self.of_mut(structure);
        let length = place.len().min(value.len());
        place[..length].copy_from_slice(&value[..length]);
    }
}
