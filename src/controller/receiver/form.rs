//! The value of a form's one field, `payload`, decoded as it arrives.

const FIELD: &[u8] = b"payload=";

#[derive(Clone, Copy)]
pub enum Payload {
    /// With how much of the field's name has been seen.
    Name(usize),
    Value,
    /// Inside a `%` escape, with its first digit once that has come. A chunk may end anywhere.
    Escape(Option<u8>),
    Malformed,
}

impl Payload {
    pub const START: Self = Self::Name(0);

    pub fn decode(&mut self, chunk: &[u8]) -> Vec<u8> {
        chunk.iter().filter_map(|byte| self.step(*byte)).collect()
    }

    /// Whether the body may end here.
    pub fn is_whole(self) -> bool {
        matches!(self, Self::Value)
    }

    fn step(&mut self, byte: u8) -> Option<u8> {
        let digit = || char::from(byte).to_digit(16).map(|digit| digit as u8);
        let decoded;
        (*self, decoded) = match (*self, byte) {
            (Self::Name(seen), _) if FIELD.get(seen) != Some(&byte) => (Self::Malformed, None),
            (Self::Name(_), b'=') => (Self::Value, None),
            (Self::Name(seen), _) => (Self::Name(seen + 1), None),
            (Self::Value, b'%') => (Self::Escape(None), None),
            (Self::Value, b'+') => (Self::Value, Some(b' ')),
            (Self::Value, _) => (Self::Value, Some(byte)),
            (Self::Escape(first), _) => match (first, digit()) {
                (None, Some(high)) => (Self::Escape(Some(high)), None),
                (Some(high), Some(low)) => (Self::Value, Some(high << 4 | low)),
                (_, None) => (Self::Malformed, None),
            },
            (Self::Malformed, _) => (Self::Malformed, None),
        };
        decoded
    }
}
