//! The bytes of an event. Whatever does not fit gives `None`.

pub struct EventInput<'a>(pub &'a [u8]);

impl<'a> EventInput<'a> {
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(length)?;
        self.0 = rest;
        Some(taken)
    }

    pub fn number(&mut self, width: usize) -> Option<u64> {
        self.take(width).map(little_endian)
    }

    pub fn size(&mut self, width: usize) -> Option<usize> {
        self.number(width)?.try_into().ok()
    }

    /// A number whose first byte says how long it is.
    pub fn packed(&mut self) -> Option<usize> {
        match self.size(1)? {
            252 => self.size(2),
            253 => self.size(3),
            254 => self.size(8),
            small => Some(small),
        }
    }

    /// Bytes that follow their length.
    pub fn prefixed(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.size(width)?;
        self.take(length)
    }

    pub fn bits(&mut self, count: usize) -> Option<Bits<'a>> {
        self.take(count.div_ceil(8)).map(Bits)
    }
}

#[derive(Clone, Copy)]
pub struct Bits<'a>(&'a [u8]);

impl Bits<'_> {
    pub fn has(self, at: usize) -> bool {
        self.0.get(at / 8).is_some_and(|byte| byte & (1 << (at % 8)) != 0)
    }
}

pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |sum, byte| (sum << 8) | u64::from(*byte))
}

pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, byte| (sum << 8) | u64::from(*byte))
}

/// How a column's values are laid out in a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stored {
    Integer(usize),
    Year,
    Date,
    Bit(usize),
    Enum(usize),
    Decimal {
        whole_digits: usize,
        fraction_digits: usize,
    },
    /// It follows its length, which takes this many bytes.
    String(usize),
    Json(usize),
    /// Any other value of this many bytes.
    Fixed(usize),
}

impl Stored {
    /// From a table map's number for a type, and the next of its metadata. The numbers are those of `enum_field_types`.
    pub fn read(code: u8, metadata: &mut EventInput) -> Option<Self> {
        let string = |max_length: usize| Self::String(if max_length > 255 { 2 } else { 1 });
        Some(match code {
            1 => Self::Integer(1),
            2 => Self::Integer(2),
            9 => Self::Integer(3),
            3 => Self::Integer(4),
            8 => Self::Integer(8),
            13 => Self::Year,
            10 | 14 => Self::Date,
            // FLOAT and DOUBLE.
            4 | 5 => Self::Fixed(metadata.size(1)?),
            // TIMESTAMP, TIME and DATETIME, first in their old forms, and then with a fraction.
            7 => Self::Fixed(4),
            11 => Self::Fixed(3),
            12 => Self::Fixed(8),
            17 => Self::Fixed(4 + metadata.size(1)?.div_ceil(2)),
            19 => Self::Fixed(3 + metadata.size(1)?.div_ceil(2)),
            18 => Self::Fixed(5 + metadata.size(1)?.div_ceil(2)),
            16 => Self::Bit(metadata.size(1)?.div_ceil(8) + metadata.size(1)?),
            246 => {
                let (digits, fraction_digits) = (metadata.size(1)?, metadata.size(1)?);
                Self::Decimal { whole_digits: digits.checked_sub(fraction_digits)?, fraction_digits }
            }
            // VARCHAR, and MariaDB's compressed one.
            15 | 141 => string(metadata.size(2)?),
            // BLOB, MariaDB's compressed one, VECTOR and GEOMETRY.
            252 | 140 | 242 | 255 => Self::String(metadata.size(1)?),
            245 => Self::Json(metadata.size(1)?),
            // ENUM, SET, and CHAR, which keeps two more bits of its length, inverted, in the first byte.
            254 => match (metadata.size(1)?, metadata.size(1)?) {
                (247, width) => Self::Enum(width),
                (248, width) => Self::Fixed(width),
                (high, low) => string(((!high & 0x30) << 4) | low),
            },
            // The hidden column of a multi-valued index, with the type and metadata of its elements.
            20 | 243 => {
                let length = match metadata.size(1)? {
                    15 => 3,
                    246 => 2,
                    17..=19 => 1,
                    _ => 0,
                };
                metadata.take(length)?;
                Self::Json(4)
            }
            _ => return None,
        })
    }

    pub fn take<'a>(self, row: &mut EventInput<'a>) -> Option<&'a [u8]> {
        match self {
            Self::Integer(width) | Self::Bit(width) | Self::Enum(width) | Self::Fixed(width) => row.take(width),
            Self::Year => row.take(1),
            Self::Date => row.take(3),
            Self::Decimal { whole_digits, fraction_digits } => {
                row.take(decimal_width(whole_digits) + decimal_width(fraction_digits))
            }
            Self::String(width) | Self::Json(width) => row.prefixed(width),
        }
    }
}

/// Nine digits take four bytes, and the rest as few as they can.
fn decimal_width(digits: usize) -> usize {
    digits / 9 * 4 + (digits % 9).div_ceil(2)
}
