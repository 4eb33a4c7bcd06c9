//! Cluster slots, and keys that fall into a chosen one.

use std::borrow::Cow;
use std::sync::OnceLock;

use crc16::{State, XMODEM};

const SLOTS: u16 = 16384;

pub(super) fn slot(key: &str) -> u16 {
    State::<XMODEM>::calculate(hash_tag(key).unwrap_or(key).as_bytes()) % SLOTS
}

fn hash_tag(key: &str) -> Option<&str> {
    let (tag, _) = key.split_once('{')?.1.split_once('}')?;
    Some(tag).filter(|tag| !tag.is_empty())
}

/// One key for each slot: a stem followed by the lowest number that lands there. A hash tag would
/// be simpler, but the stem may have braces of its own.
pub(crate) struct SlotKeys {
    stem: String,
    first: String,
    numbers: OnceLock<Vec<Option<u32>>>,
}

impl SlotKeys {
    pub fn new(stem: String) -> Self {
        Self { first: format!("{stem}0"), stem, numbers: OnceLock::new() }
    }

    /// The key to use where slots do not matter.
    pub(super) fn first(&self) -> &str {
        &self.first
    }

    /// The key in the same slot as `key`, which shares any hash tag of the stem.
    pub(super) fn beside(&self, key: &str) -> Cow<'_, str> {
        match self.numbers.get_or_init(|| self.search())[usize::from(slot(key))] {
            Some(number) => format!("{}{number}", self.stem).into(),
            None => self.first().into(),
        }
    }

    fn search(&self) -> Vec<Option<u32>> {
        let mut numbers = vec![None; SLOTS.into()];
        let mut missing = if hash_tag(&self.stem).is_some() { 0 } else { SLOTS };
        let mut stem = State::<XMODEM>::new();
        stem.update(self.stem.as_bytes());
        // The checksum of each number goes on from that of the number without its last digit.
        let mut checksums = Vec::new();
        while missing > 0 {
            let number = checksums.len();
            let mut key = if number < 10 { stem } else { checksums[number / 10] };
            key.update(&[b'0' + (number % 10) as u8]);
            checksums.push(key);
            if let entry @ None = &mut numbers[usize::from(key.get() % SLOTS)] {
                *entry = Some(number as u32);
                missing -= 1;
            }
        }
        numbers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_match_the_servers() {
        assert_eq!(slot("123456789"), 0x31c3);
        assert_eq!(slot("x{123456789}y{z}"), 0x31c3);
        assert_ne!(slot("{}123456789"), 0x31c3);
    }

    #[test]
    fn a_companion_shares_the_slot_under_any_prefix() {
        for prefix in ["", "lock:", "{app}:", "a{", "a{}", "}"] {
            let companions = SlotKeys::new(format!("{prefix}\0fence:"));
            for name in ["a", "{a}b", "a{}b", "}a{", "é"] {
                let key = format!("{prefix}{name}");
                assert_eq!(slot(&companions.beside(&key)), slot(&key), "{key}");
            }
        }
    }
}
