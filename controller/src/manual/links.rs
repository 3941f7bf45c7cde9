//! Each relative link in the manual leads to a file, and to a heading if it names one.

use std::{
    fs,
    path::{Path, PathBuf},
};

#[test]
fn each_link_leads_somewhere() {
    let mut pages = vec![PathBuf::from("../README.md"), PathBuf::from("../CONTRIBUTING.md")];
    add_pages(Path::new("../docs"), &mut pages);
    let (mut checked, mut broken) = (0, Vec::new());
    for page in &pages {
        for line in prose(page) {
            let links = line.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
            for link in links.filter(|link| !link.contains("://")) {
                checked += 1;
                if !resolves(page, link) {
                    broken.push(format!("{}: {link}", page.display()));
                }
            }
        }
    }
    assert!(checked > pages.len(), "only {checked} links were found");
    assert!(broken.is_empty(), "these links lead nowhere: {broken:#?}");
}

fn add_pages(folder: &Path, pages: &mut Vec<PathBuf>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            add_pages(&path, pages);
        } else if path.extension().is_some_and(|it| it == "md") {
            pages.push(path);
        }
    }
}

/// The lines outside code blocks, where `#` starts a heading and not a comment.
fn prose(page: &Path) -> Vec<String> {
    fs::read_to_string(page).unwrap().split("```").step_by(2).flat_map(str::lines).map(str::to_owned).collect()
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    target.exists() && (wanted.is_empty() || prose(&target).iter().filter_map(|it| anchor(it)).any(|it| it == wanted))
}

/// The anchor that GitHub gives a line, if that is a heading.
fn anchor(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    Some(title.chars().filter(|it| it.is_alphanumeric() || matches!(it, '-' | '_')).collect())
}
