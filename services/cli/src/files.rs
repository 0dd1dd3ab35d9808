//! Reading YAML and JSON files, however they were saved.

use std::io::Read;
use std::path::Path;

use serde_json::Value;
use simmer_client::v1::Error;

const LARGEST_FILE: u64 = 16 << 20;

/// `-` is standard input.
pub fn read(file: &Path) -> Result<Vec<u8>, Error> {
    read_up_to(file, LARGEST_FILE)
}

pub fn read_up_to(file: &Path, largest: u64) -> Result<Vec<u8>, Error> {
    let source: std::io::Result<Box<dyn Read>> = if file == "-" {
        Ok(Box::new(std::io::stdin()))
    } else {
        std::fs::File::open(file).map(|file| Box::new(file) as _)
    };
    let mut bytes = Vec::new();
    source.and_then(|source| source.take(largest + 1).read_to_end(&mut bytes)).map_err(bad)?;
    if bytes.len() as u64 > largest {
        return Err(bad(format!("it is larger than {} MiB", largest >> 20)));
    }
    Ok(bytes)
}

/// The documents that are not empty.
pub fn documents(bytes: &[u8]) -> Result<Vec<Value>, Error> {
    // As kubectl reads it: `defaultMode: 0644` is octal.
    let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
    let all: Vec<Value> = serde_saphyr::from_multiple_with_options(&decode(bytes)?, options)
        .map_err(|why| bad(why.render_with_formatter(&serde_saphyr::UserMessageFormatter)))?;
    Ok(all.into_iter().filter(|document| !document.is_null()).collect())
}

/// UTF-8, or the UTF-16 that PowerShell's `>` writes.
pub fn decode(bytes: &[u8]) -> Result<String, Error> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = rest.as_chunks();
        String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>())
            .ok()
            .filter(|_| odd.is_empty())
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    text.filter(|text| !text.contains('\0'))
        .ok_or_else(|| bad("it is not UTF-8 text: save it as UTF-8"))
}

pub fn bad(why: impl std::fmt::Display) -> Error {
    Error::invalid("BAD_FILE", "", why)
}
