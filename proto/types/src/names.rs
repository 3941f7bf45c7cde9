//! Names that are safe as file names, in labels and in logs.

use crate::{checked_string::checked_string, text::quoted};

/// Text that is not the name it should be.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is not {expected}", quoted(.text))]
pub struct InvalidName {
    text: String,
    expected: &'static str,
}

checked_string!(
    /// A Node object's name, which need not be its hostname label.
    NodeName,
    InvalidName,
    |text| subdomain(text, 253, "a Node name")
);

checked_string!(
    /// A PV's name. It also names the volume's record, so it leaves room for a file extension.
    VolumeName,
    InvalidName,
    |text| subdomain(text, 240, "a volume name")
);

checked_string!(
    /// The name of a namespace, claim or pod. It is safe as part of an API URL.
    ObjectName,
    InvalidName,
    |text| subdomain(text, 253, "the name of a Kubernetes object")
);

checked_string!(
    /// The random ID that a pool path is given at first use.
    DiskId,
    InvalidName,
    disk_id
);

impl DiskId {
    /// The ID that spells these random bits.
    pub fn from_bits(bits: u128) -> Self {
        Self(format!("{bits:032x}").into())
    }
}

fn subdomain<'a>(text: &'a str, max_len: usize, expected: &'static str) -> Result<&'a str, InvalidName> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let label =
        |part: &str| part.starts_with(plain) && part.ends_with(plain) && part.chars().all(|c| plain(c) || c == '-');
    if text.len() <= max_len && text.split('.').all(label) {
        Ok(text)
    } else {
        Err(InvalidName { text: text.to_owned(), expected })
    }
}

fn disk_id(text: &str) -> Result<&str, InvalidName> {
    if text.len() == 32 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
        Ok(text)
    } else {
        Err(InvalidName { text: text.to_owned(), expected: "a disk ID (32 hexadecimal digits)" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_name_is_one_harmless_file_name() {
        assert!("pvc-0a1b.copy".parse::<VolumeName>().is_ok());
        for text in ["", ".", "..", "a/b", "A", "-a", "a-", "a..b", "a\0", &"a".repeat(241)] {
            assert!(text.parse::<VolumeName>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_disk_id_reads_back() {
        let id = DiskId::from_bits(0xabc);
        assert_eq!(id.as_str().parse(), Ok(id));
        assert!("abc".parse::<DiskId>().is_err());
    }
}
