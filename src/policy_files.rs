//! Finds and reads the files that make up a policy.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use sluice_flowcontrol::{Loaded, Loader};
use walkdir::{DirEntry, WalkDir};

const MAX_FILE_BYTES: u64 = 64 << 20;

/// Loads files and folders over the built-in objects. Every failure, also of I/O, is among the result's errors.
pub(crate) fn load(paths: &[PathBuf], with_defaults: bool) -> Loaded {
    let mut loader = Loader::new(with_defaults);
    for found in find(paths) {
        match found {
            Found::File(path) => add_file(&mut loader, &path),
            Found::Unreadable(path, error) => loader.error(&path.to_string_lossy(), 0, format!("cannot read: {error}")),
            Found::EmptyFolder(path) => loader.warn(&path.to_string_lossy(), "has no .yaml, .yml or .json file".into()),
        }
    }
    loader.finish()
}

/// The files that [`load`] would read, in order. Links are left unresolved, so that a swapped one shows as a change.
pub(crate) fn files(paths: &[PathBuf]) -> Vec<PathBuf> {
    let path = |found| match found {
        Found::File(path) | Found::Unreadable(path, _) => Some(path),
        Found::EmptyFolder(_) => None,
    };
    find(paths).into_iter().filter_map(path).collect()
}

enum Found {
    File(PathBuf),
    Unreadable(PathBuf, String),
    EmptyFolder(PathBuf),
}

fn find(paths: &[PathBuf]) -> Vec<Found> {
    let mut found = Vec::new();
    for path in paths {
        if !path.is_dir() {
            found.push(Found::File(path.clone()));
            continue;
        }
        let before = found.len();
        // A mounted ConfigMap keeps its files in hidden folders and links to them from the top.
        let walk = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.path())) {
            match entry {
                Ok(entry) if is_manifest(&entry) => found.push(Found::File(entry.into_path())),
                Ok(_) => {}
                // Editors lock a file with a hidden link to nowhere, and a link to a parent holds nothing new.
                Err(error) if error.loop_ancestor().is_some() => {}
                Err(error) if error.depth() > 0 && error.path().is_some_and(is_hidden) => {}
                Err(error) => {
                    let cause = error.io_error().map_or_else(|| error.to_string(), io::Error::to_string);
                    found.push(Found::Unreadable(error.path().unwrap_or(path).into(), cause));
                }
            }
        }
        if found.len() == before {
            found.push(Found::EmptyFolder(path.clone()));
        }
    }
    // A file that is reached twice counts where it comes last, since later objects replace earlier ones.
    let mut seen = HashSet::new();
    found.reverse();
    found.retain(|found| match found {
        Found::File(path) => seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())),
        _ => true,
    });
    found.reverse();
    found
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn is_manifest(entry: &DirEntry) -> bool {
    let extension = entry.path().extension().unwrap_or_default();
    entry.file_type().is_file() && ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
}

fn add_file(loader: &mut Loader, path: &Path) {
    let name = path.to_string_lossy();
    // The bound is on what is read, not on the reported size, which a pipe does not have.
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Err(error) => loader.error(&name, 0, format!("cannot read: {error}")),
        Ok(length) if length as u64 > MAX_FILE_BYTES => {
            loader.error(&name, 0, format!("is larger than {} MiB", MAX_FILE_BYTES >> 20));
        }
        Ok(_) => match encoding_rs::UTF_8.decode(&bytes) {
            (text, _, false) => loader.add(&name, &text),
            (text, encoding, true) => {
                let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER));
                let message = format!("is not valid {}; save the file as UTF-8", encoding.name());
                loader.error(&name, line.map_or(0, |index| index + 1), message);
            }
        },
    }
}
