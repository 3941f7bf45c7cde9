//! Fuzzes the values that are valid by construction.

use std::path::{Component, Path};

use holdfast_types::{
    DiskId, NodeName, ObjectName, PoolPath, RelativePath, STATE_FOLDER, VolumeName,
    text::{printable, quoted},
};

const PATH_TOKENS: &[&str] =
    &[".holdfast", ".HoldFast", "lost+found", "etc", "/var/lib", "kubelet/pods", "/./", "proc"];

fn is_plain(part: Component<'_>) -> bool {
    matches!(part, Component::Normal(name) if name.len() <= 255 && !name.eq_ignore_ascii_case(STATE_FOLDER))
}

#[test]
fn fuzz_names() {
    let samples = ["pvc-0a1b.copy", "ip-10-0-0-1.ec2.internal", "0123456789abcdef0123456789abcdef"];
    holdfast_fuzz::text(3000, &samples, &["%2f", "?", "A", "_"], |text| {
        let lengths = [
            text.parse::<NodeName>().map(|_| 253),
            text.parse::<ObjectName>().map(|_| 253),
            text.parse::<VolumeName>().map(|_| 240),
            text.parse::<DiskId>().map(|_| 32),
        ];
        for longest in lengths.iter().flatten() {
            assert!((1..=*longest).contains(&text.len()) && !text.starts_with(['.', '-']) && !text.contains(".."));
            assert!(text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-')));
        }
        lengths.iter().any(Result::is_ok)
    });
}

#[test]
fn fuzz_pool_paths() {
    holdfast_fuzz::text(3000, &["/var/lib/holdfast", "//mnt/disk 1/", "/etcetera"], PATH_TOKENS, |text| {
        let Ok(parsed) = text.parse::<PoolPath>() else { return false };
        let path = Path::new(parsed.as_str());
        assert!(path.is_absolute() && path == Path::new(text) && path.components().skip(1).all(is_plain));
        for system in ["/etc", "/proc", "/var/lib/kubelet/pods"] {
            assert!(!path.starts_with(system) && !Path::new(system).starts_with(path));
        }
        assert_eq!(parsed.as_str().parse().as_ref(), Ok(&parsed));
        true
    });
}

#[test]
fn fuzz_directories() {
    let pool: PoolPath = "/data".parse().unwrap();
    holdfast_fuzz::text(3000, &["pvc-1_shop_db", "shop/db/", "a/.b/..c"], PATH_TOKENS, |text| {
        let Ok(directory) = text.parse::<RelativePath>() else { return false };
        let (path, (parents, leaf)) = (Path::new(directory.as_str()), directory.split());
        assert!(path.components().all(is_plain) && !text.contains(char::is_control));
        assert!(path.iter().eq(parents.into_iter().chain([leaf])));
        assert_eq!(pool.directory_of(&pool.join(&directory)).as_ref(), Some(&directory));
        true
    });
}

#[test]
fn fuzz_text_for_messages() {
    holdfast_fuzz::text(2000, &["cannot open \"é\": denied\n"], &["\u{85}", "\u{2028}", "\u{301}"], |text| {
        let (line, quote) = (printable(text, 40), quoted(text));
        assert!(line.len() <= 40 && quote.len() <= 1300);
        assert!(!(line + &quote).contains(|c: char| c.is_control() || c == '\u{202e}' || c == '\u{2028}'));
        true
    });
}
